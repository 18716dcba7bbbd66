---
machinist_only_if_required: false
machinist_update_packages: false
