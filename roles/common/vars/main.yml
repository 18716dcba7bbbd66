---
__machinist_in_company: "{{ ansible_play_hosts_all | length > 1 }}"
__machinist_leader: "{{ __machinist_leaders[__machinist_key] if __machinist_in_company else inventory_hostname }}"
__machinist_leads: "{{ __machinist_leader == inventory_hostname }}"
__machinist_points: "{{ machinist_tasks or {} }}"
