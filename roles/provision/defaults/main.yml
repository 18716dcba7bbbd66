---
machinist_confirm: ""
machinist_forget: []
machinist_add_hosts: true
machinist_deep: false
