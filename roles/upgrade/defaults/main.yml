---
machinist_confirm: ""
