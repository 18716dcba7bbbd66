---
- name: Plan, and publish the plan for approval
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    __machinist_state: "{{ machinist_state | default('', true) | trim | lower or 'present' }}"
  tasks:
    - name: Read the survey
      ansible.builtin.import_tasks: tasks/answers.yml

    - name: Plan
      machinist.k8s.cluster_plan:
        cluster: "{{ machinist_cluster }}"
        credentials: "{{ machinist_credentials | default({}) }}"
        state: "{{ __machinist_state }}"
        forget: "{{ machinist_forget }}"
        names: "{{ machinist_names | default(omit) }}"
        pools: "{{ machinist_pools }}"
        deep: "{{ machinist_deep | default(false) }}"
        pauses: "{{ machinist_tasks | default({}, true) | list }}"
      register: machinist_plan

    - name: Show the plan to the approver
      ansible.builtin.include_tasks: tasks/approval.yml
      when:
        - awx_workflow_job_id is defined and machinist_plan.operations | length > 0
        - lookup('ansible.builtin.env', 'CONTROLLER_OAUTH_TOKEN') | length > 0

    - name: Publish the plan
      ansible.builtin.set_stats:
        aggregate: false
        data:
          machinist_planned:
            cluster: "{{ machinist_plan.name }}"
            state: "{{ __machinist_state }}"
            digest: "{{ machinist_plan.digest }}"
            table: "{{ machinist_plan.table }}"
            needs_confirmation: "{{ machinist_plan.needs_confirmation }}"
            problems: "{{ machinist_plan.problems }}"
            has_work: "{{ machinist_plan.operations | length > 0 }}"
            partial: "{{ machinist_plan.partial }}"
