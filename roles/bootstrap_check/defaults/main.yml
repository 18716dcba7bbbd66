---
machinist_check_timeout: 0
