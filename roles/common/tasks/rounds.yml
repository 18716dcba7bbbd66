---
# Ansible has no while, and a deep recursion is slow. So this loops over a guess, and calls itself for what is left.
- name: Take the next pauses
  ansible.builtin.include_tasks: round.yml
  loop: "{{ range([(left / __machinist_run.paused | length) | round(0, 'ceil') | int, 50] | min) | list }}"
  loop_control:
    loop_var: __machinist_round
  vars:
    left: "{{ __machinist_run.resume.pauses_left | default(1) }}"

- name: Take those that are left
  ansible.builtin.include_tasks: rounds.yml
  when: __machinist_run.paused | length > 0
