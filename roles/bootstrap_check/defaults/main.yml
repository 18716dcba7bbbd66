---
machinist_check_timeout: 0
machinist_deep: false
