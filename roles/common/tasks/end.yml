---
# __machinist_result is the name under which the role has registered its module's result.
- name: Run your tasks, and the rest of the plan between them
  when: __machinist_leads
  block:
    - name: Begin at the first pause
      ansible.builtin.set_fact:
        __machinist_run: "{{ lookup('ansible.builtin.vars', __machinist_result) }}"

    - name: Go from pause to pause
      ansible.builtin.include_tasks: rounds.yml
      when: __machinist_run.paused | default([]) | length > 0

    - name: Complete the result
      ansible.builtin.set_fact:
        "{{ __machinist_result }}": >-  # noqa: var-naming[no-jinja]
          {{ lookup('ansible.builtin.vars', __machinist_result)
             | combine(__machinist_run | dict2items | selectattr('key', 'in', latest) | items2dict) }}
      vars:
        latest: [paused, resume, inventory, problems]
  rescue:
    - name: Let the next run go on at once
      machinist.k8s.cluster_lease:
        cluster: "{{ machinist_cluster }}"
        credentials: "{{ machinist_credentials }}"
        run_id: "{{ __machinist_run.resume.options.run_id }}"
        state: released
      when: __machinist_run.resume | default(none) is not none

    - name: Stop the rollout
      ansible.builtin.fail:
        msg: The run has stopped at the failure above. Run it again, with the same machinist_tasks, to go on from there.

- name: Share the outcome with the cluster's other hosts
  when: not __machinist_leads
  ansible.builtin.set_fact:
    "{{ __machinist_result }}": "{{ outcome }}"  # noqa: var-naming[no-jinja]
  vars:
    outcome: "{{ hostvars[__machinist_leader][__machinist_result] }}"

- name: Fail with the host that acted
  ansible.builtin.fail:
    msg: The run of {{ __machinist_leader }}, which acts for this host's cluster, has failed.
  when:
    - not __machinist_leads
    - outcome is failed or outcome.paused | default([]) | length > 0
  vars:
    outcome: "{{ hostvars[__machinist_leader][__machinist_result] }}"
