---
machinist_credentials: {}
machinist_confirm: ""
machinist_forget: []
