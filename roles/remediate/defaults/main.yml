---
machinist_credentials: {}
