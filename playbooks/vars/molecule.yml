---
machinist_molecule_file: "{{ lookup('ansible.builtin.env', 'MOLECULE_SCENARIO_DIRECTORY') }}/machines.yml"
__machinist_folder: >-
  {{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') or undef('Run this playbook through Molecule.') }}
# Worked out and not stored, so that destroy finds the machines even after Molecule's folder was lost.
__machinist_run:
  - "{{ lookup('ansible.builtin.pipe', 'uname -n') }}"
  - "{{ __machinist_folder }}"
  - "{{ lookup('ansible.builtin.env', 'MACHINIST_MOLECULE_RUN') }}"
__machinist_name: "{{ machinist_cluster.name | default('molecule') }}-{{ (__machinist_run | to_json | hash('sha256'))[:8] }}"
__machinist_has_api: >-
  {{ 'controlplane' in machinist_cluster.pools | default([]) | map(attribute='role', default='') | map('lower') | map('regex_replace', '[-_ ]', '')
     and machinist_cluster.bootstrap | default('') | lower != 'none' }}
__machinist_access: "{{ {'kubeconfig': machinist_cluster.kubeconfig | default(__machinist_folder ~ '/kubeconfig', true)} if __machinist_has_api else {} }}"
__machinist_cluster: "{{ machinist_cluster | combine({'name': __machinist_name}, __machinist_access) }}"
__machinist_variables: "{{ __machinist_folder }}/inventory/machinist_variables.yml"
__machinist_logins: "{{ __machinist_folder }}/instance_config.yml"
__machinist_source: "{{ __machinist_folder }}/inventory/machinist.yml"
