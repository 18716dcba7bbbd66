---
- name: Register the workflow's steps
  ansible.builtin.include_tasks: ensure.yml
  vars:
    kind: workflow_job_template_nodes
    key: identifier
    scope:
      workflow_job_template: "{{ __machinist_awx.workflow_job_templates[__machinist_name].id }}"
    wanted:
      - {identifier: plan, unified_job_template: "{{ __machinist_awx.job_templates[__machinist_name ~ ' plan'].id }}"}
      - {identifier: changes, unified_job_template: "{{ __machinist_awx.job_templates[__machinist_name ~ ' changes'].id }}"}
      - {identifier: settled, unified_job_template: "{{ __machinist_awx.job_templates[__machinist_name ~ ' settled'].id }}"}
      - {identifier: approve}
      - {identifier: apply, unified_job_template: "{{ __machinist_awx.job_templates[__machinist_name ~ ' apply'].id }}"}

- name: Make the middle step an approval
  ansible.builtin.uri:
    url: "{{ __machinist_api }}/workflow_job_template_nodes/{{ __machinist_nodes.approve.id }}/create_approval_template/"
    method: POST
    body:
      name: Approve the plan of {{ __machinist_name }}
      description: The plan job shows the steps. The next job carries out those and no others.
      timeout: 86400
    status_code: [200, 201]
  when: __machinist_nodes.approve.unified_job_template is none
  changed_when: true
  no_log: true

- name: Let each step follow the one before, and the approval no longer the plan itself
  ansible.builtin.uri:
    url: "{{ __machinist_api }}/workflow_job_template_nodes/{{ __machinist_nodes[item.before].id }}/{{ edges }}/"
    method: POST
    body: "{{ {'id': __machinist_nodes[item.after].id} | combine({} if wanted else {'disassociate': true}) }}"
    status_code: 204
  vars:
    edges: "{{ item.outcome }}_nodes"
    wanted: "{{ item.wanted | default(true) }}"
  loop:
    - {before: plan, outcome: success, after: changes}
    - {before: changes, outcome: success, after: approve}
    - {before: changes, outcome: failure, after: settled}
    - {before: approve, outcome: success, after: apply}
    - {before: plan, outcome: success, after: approve, wanted: false}
  when: (__machinist_nodes[item.after].id in __machinist_nodes[item.before][edges]) != wanted
  changed_when: true
  no_log: true
