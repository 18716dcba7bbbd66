---
- name: Prepare for several hosts, or for your tasks
  ansible.builtin.include_tasks: begin.yml
  when: __machinist_in_company or __machinist_points | length > 0
