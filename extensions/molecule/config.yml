---
# The default would replace the links under .collections with a frozen copy.
prerun: false
