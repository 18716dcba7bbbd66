---
machinist_bundle_only: false
