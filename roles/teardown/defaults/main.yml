---
machinist_confirm: ""
machinist_forget: []
