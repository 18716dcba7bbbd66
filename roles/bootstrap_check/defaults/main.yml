---
machinist_credentials: {}
machinist_check_timeout: 0
