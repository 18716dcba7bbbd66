---
machinist_credentials: {}
machinist_pools: []
machinist_tasks: {}
