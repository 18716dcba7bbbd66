---
# The batch shrinks when a leader fails. ansible_play_hosts_all would not, but it grows with each host that is added.
__machinist_in_company: "{{ ansible_play_batch | length > 1 or __machinist_leaders is defined }}"
__machinist_leader: "{{ __machinist_leaders[__machinist_key] if __machinist_in_company else inventory_hostname }}"
__machinist_leads: "{{ __machinist_leader == inventory_hostname }}"
__machinist_points: "{{ machinist_tasks or {} }}"
