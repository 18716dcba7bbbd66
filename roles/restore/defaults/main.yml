---
machinist_archive: ""
machinist_from_survivor: false
machinist_confirm: ""
machinist_forget: []
