---
machinist_confirm: ""
machinist_forget: []
machinist_add_hosts: true
