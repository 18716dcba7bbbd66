"""Takes out each safety rule in turn, on a copy of the collection, and fails if the tests still pass.

Run it as `python -m tests.mutants [WORD...]`, for the rules whose names have one of the words.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
SOURCE = CHECKOUT / "plugins/module_utils"
RESTORES = "tests/histories/test_restore.py"
ADOPTIONS, MOVES = "tests/histories/test_adoption.py", "tests/histories/test_network_move.py"
ADD_ONS = ("tests/integration/test_addons.py", "-k", "not 3.19")
SCENES = ("tests/histories", "--deselect=tests/histories/test_histories.py", f"--deselect={RESTORES}")

# The rule, its file, its text, what takes its place, and the tests if they are not the scenes.
RULES = [
    ("etcd's gate before an update", "_run/gates.py", "check_disturbance(members, member)", "pass"),
    ("the gate of API servers", "_run/gates.py", "if member.address in ready and", "if False and"),
    ("the executor passes gates", "_run/executor.py", "pass_gate(context, operation, operation.gate)", "pass"),
    ("quorum at a removal", "_model/quorum.py", "    if leaving.learner:", "    if True:"),
    ("restore: other runs keep off", "_observe/api.py", "if seen.restoring and not self._restores:", "if False:", RESTORES),
    ("restore: all are stopped", "_plan/restore.py", "self._fence(subject, others)", "self._fence(subject, [])", RESTORES),
    ("restore: the silent are switched off", "_plan/restore.py", "if not found.is_down and can_stop(found):", "if False:", RESTORES),
    ("restore: the silent are accounted for", "_plan/restore.py", "require_accounted_for(self.cluster, world, restoration, forget)", "", RESTORES),
    ("restore: no latecomer", "_operations/restore.py", "check=no_old_member_runs, ", "", RESTORES),
    ("restore: the CA", "_plan/restore_rules.py", 'if held.authority not in ("", origin.authority)', "if False", RESTORES),
    ("restore: the best survivor", "_model/restoration.py", "return max(positions,", "return min(positions,", RESTORES),
    ("restore: the archive is pinned", "_observe/restoration.py", "if pinned and archive == LATEST", "if False", RESTORES),
    ("restore: begun work is void", "_operations/reconciling.py", "dict.fromkeys([*keys, *journal.damaged])", "{}", RESTORES),
    ("restore: an old member never starts", "_plan/census.py", "elif world.is_fenced(name):", "elif False:", RESTORES),
    ("restore: it destroys nothing", "_plan/restore.py", "part = within(plan,", "part = plan or within(plan,", RESTORES),
    ("backup: only a whole snapshot", "_backup/archive.py", "if hashed.digest() != ending:", "if False:", RESTORES),
    ("backup: a safety copy prunes nothing", "_model/backup.py", "return [] if self.before else", "return [] if False else", RESTORES),
    ("the leader moves first", "_operations/etcd.py", "if leaving.leader and leaving.healthy:", "if False:"),
    ("no join beside a dead member", "_plan/rollout.py", "* bool(dead)", "* 0"),
    ("one control plane at a time", "_plan/sequences.py", '"control planes", 1,', '"control planes", 9,'),
    ("budgets", "_run/budgets.py", "len(self._holders[b]) < b.size", "True"),
    ("failures end a budget", "_run/budgets.py", "self._failures[budget] += failed", "pass"),
    ("marks before a delete", "_operations/machine.py", "= owned(context, operation)\n    if found is", "= context.found(operation)\n    if found is"),
    ("marks before a power call", "_run/executor.py", "if handler.owns:", "if False:"),
    ("the UID of a machine", "_run/context.py", "if expected and uid != expected", "if False and uid != expected"),
    ("the UID of a deleted Node", "_kube/nodes.py", ", uid=node.uid)", ")"),
    ("marks name our cluster", "_model/machine.py", "labels.get(CLUSTER_LABEL) != cluster or ", ""),
    ("a lost Lease", "_kube/lease.py", "if self.held and not self._is_fresh():", "if False:"),
    ("a displaced run", "_kube/lease.py", "if self._run_id in _displaced(lease):", "if False:"),
    ("a live Lease", "_kube/lease.py", "if holder and not self._has_ended(lease):", "if False:"),
    ("a second look after the Lease", "_commands/flow.py", "if quiet <= time.monotonic() - started:", "if False:"),
    ("check mode", "_commands/flow.py", "        if self.session.check_mode:\n            return R", "        if False:\n            return R"),
    ("confirmation for a control plane", "_plan/census.py", "* world.is_control_plane(name)]", "* 0]"),
    ("confirmation past max_delete", "_plan/plan.py", "if removals > limit:", "if False:"),
    ("confirmation for an emptied pool", "_plan/census.py", 'return "" if stays else', 'return "" if True else'),
    ("confirmation for a Ready Node", "_plan/census.py", 'not found" * node.alive', 'not found" * 0'),
    ("confirmation for a Node's hint", "_plan/census.py", ", approval=_hinted(name))", ")"),
    ("confirmation for an unwritten count", "_plan/census.py", '"" if pool.counted else', '"" if True else'),
    ("confirmation for unnamed restarts", "_plan/power.py", "* (names is None and", "* (False and"),
    ("confirmation for volumes", "_plan/costs.py", "* bool(loses and claims)", "* 0"),
    ("a digest covers the operations", "_plan/plan.py", "for operation in self.operations:\n            fields", "for operation in ():\n            fields"),
    ("a pause approves nothing new", "_commands/flow.py", "goal(world) if self.approved is None", "goal(world) if True"),
    ("a canary goes on with what it brought", "_plan/select.py", "in (plan.whole or plan).steps if", "in plan.steps if"),
    ("a canary touches no others", "_commands/cluster_apply.py", 'narrowed(run.converge(world, params["forget"]), world, run.scope(world))', 'run.converge(world, params["forget"])'),
    ("a selection brings no deletion", "_commands/flow.py", "if plan.unmet:", "if False:"),
    ("others' cordons", "_operations/node.py", "if node.cordon in set(Activity):\n        lift = partial(uncordon, name=node.name, only_ours=True", "if True:\n        lift = partial(uncordon, name=node.name, only_ours=False"),
    ("a cordon exempts from repair", "_plan/repair.py", "elif node and node.unschedulable and", "elif False and"),
    ("a foreign CA", "_operations/joining.py", "if host.probe.joined and authority_of(ca)", "if False and authority_of(ca)"),
    ("another cluster's kubeconfig", "_plan/census.py", "if world.elsewhere and not world.nodes:", "if False:", "tests/integration/test_join_cluster.py"),
    ("no second cluster", "_plan/converge.py", "if world.api is ApiState.LOST:", "if False:"),
    ("stored digests", "_model/digest.py", "sort_keys=True)", 'sort_keys=True, separators=",:")'),
    ("could not try", "_run/handler.py", "if untried else", "if False else"),
    ("tries are bounded", "_plan/repair.py", "MAX_TRIES = 3", "MAX_TRIES = 99"),
    ("max_unhealthy", "_plan/repair.py", "if len(self.unhealthy) > allowed:", "if False:"),
    ("max_delete in repairs", "_plan/repair.py", "if deletes and self._deletions <= 0:", "if False:"),
    ("no repair destroys a volume", "_plan/repair.py", " or volumes or pods.refusal", " or pods.refusal"),
    ("volumes before a delete", "_operations/machine.py", "{*context.volumes(found.name)}", "set()"),
    ("a volume's name stays free", "_model/naming.py", "taken |= world.volumes.keys()", "pass"),
    ("drains are tried first", "_plan/costs.py", 'next(filter(None, refusals), "")', '""'),
    ("a teardown waits for orphans", "_plan/removal.py", "(control_plane and keeps_cluster)", "False"),
    ("problems fail the run", "_commands/failures.py", "    if problems:", "    if False:"),
    ("a Node's record names no file", "_observe/world.py", 'for key in ("user", "port", "proxy_jump") if', 'for key in set(record.host) - {"address"} if'),
    ("a reset names its claim", "_host/reset.py", '"$STATE/machine.json" || exit 0', '"$STATE/machine.json" || true', "tests/integration/test_given_back.py"),
    ("a reboot goes on where it was", "_plan/reboot.py", "resumes = noted is not None and", "resumes = False and"),
    ("a reboot blanks no disk", "_plan/reboot.py", "not pool.logs_in and world.forgets(name)", "False"),
    ("kured's lock", "_operations/node.py", 'context.session.api.ask("kured\'s lock", require_kured_idle)', "pass"),
    ("one renewal at a time", "_plan/certificates.py", '"renewals", 1, 0', '"renewals", 9, 0'),
    ("a begun renewal is finished", "_plan/certificates.py", "(entry and entry.work is Work.RENEW) or", "False or"),
    ("a failed revival is finished", "_model/certificates.py", "self.have_ended or self.unfinished", "self.have_ended"),
    ("no renewal by a wrong clock", "_plan/certificates.py", "> MAX_CLOCK_ERROR:", "< 0:"),
    ("a serving request's names", "_model/certificates.py", "if name not in allowed]", "if False]"),
    ("kubeadm's word before a drain", "_operations/validation.py", "    elif result.status:", "    elif False:"),
    ("the pod network is proved", "_operations/joining.py", "prove_pod_network(context, found, node, timeout)", "pass"),
    ("settings pass the gate", "_plan/settings.py", "gate=Gate.DISTURB if disturbs else Gate.NONE", "gate=Gate.NONE"),
    ("settings go to one worker first", "_plan/settings.py", "rank + (needs is not group[0])", "rank"),
    ("settings are uploaded after they were borne", "_plan/housekeeping.py", "rank=UPLOAD, after=borne", "rank=0"),
    ("settings that have begun are noted", "_operations/settings.py", "write_record(context, host.found, _begun(record, update))", "pass"),
    ("settings that were half uploaded", "_model/declaration.py", "if UPLOADING in record:", "if False:"),
    ("settings of processors take a drain", "_plan/settings.py", "drains = Part.CONTAINERS in update.renders", "drains = False"),
    ("settings of the issuer need confirmation", "_plan/settings.py", "* due.concerns(Part.ISSUER)", "* 0"),
    ("settings: a later endpoint must answer", "_operations/phases.py", "if result.status else", "if False else"),
    ("encryption: all read before one writes", "_model/encryption.py", "goal if turn is Turn.WRITE else", "goal if True else"),
    ("encryption: no key goes while it is needed", "_operations/encryption.py", "if not places:", "if not (places and rounds_left):"),
    ("encryption: every control plane gets the key", "_operations/encryption.py", "if names != list(operation.others) or", "if False and"),
    ("encryption: a join brings the keys", "_host/kubeadm.py", "invitation)]), interface, keys)", 'invitation)]), interface, "")'),
    ("encryption: no other provider over ours", "_model/unchangeable.py", "if has_own_provider(cluster) and", "if False and"),
    ("adoption: other runs keep off", "_plan/adopted.py", "if adoption and adoption.standing is not Standing.DONE:", "if False:", ADOPTIONS),
    ("adoption: also without the API", "_plan/adopted.py", "if strangers and any(", "if False and any(", ADOPTIONS),
    ("adoption: the host is that Node", "_model/survey.py", "if host.node != name:", "if False:", ADOPTIONS),
    ("adoption: the host is in that cluster", "_model/survey.py", "if host.authority != self.authority:", "if False:", ADOPTIONS),
    ("adoption: the declaration is true", "_plan/adoption.py", "if new and not refusals and", "if False and", ADOPTIONS),
    ("adoption: an upgrade keeps flags", "_operations/upgrade.py", "    publish(context)\n", "", ADOPTIONS),
    ("adoption: a join gets flags", "_operations/joining.py", "            publish(context)\n", "", ADOPTIONS),
    ("adoption: an upgrade keeps encryption", "_operations/encryption.py", "    publish(context)  #", "    #", ADOPTIONS),
    ("adoption: limits hold", "_plan/adopted.py", "    if adoption is None:", "    if True:", ADOPTIONS),
    ("adoption: provider IDs stay", "_model/machine.py", '"" if marks.adopted else', '"" if False else', ADOPTIONS),
    ("network: a move needs confirmation", "_plan/housekeeping.py", "network_move.APPROVAL * moves", '""', MOVES),
    ("network: all nodes can follow", "_plan/network_move.py", "    if stuck or", "    if False or", MOVES),
    ("add-ons: a stranger's object stays", "_observe/addons.py", "return owner_of(item) == addon.name or", "return True or", *ADD_ONS),
    ("add-ons: data needs confirmation", "_plan/addons.py", '* bool(lost),\n                refusal', "* 0,\n                refusal", *ADD_ONS),
    ("add-ons: a pod network is never pruned", "_observe/addons.py", "not in names and not record.pod_network]", "not in names]", *ADD_ONS),
]  # fmt: skip


def first_failure(file="", text="", replacement="", *tests):
    """The name of a test; empty if all pass."""
    with tempfile.TemporaryDirectory(prefix="mutant") as folder:
        collection = Path(folder, "ansible_collections/machinist/k8s")
        for part in ("meta", "plugins"):
            shutil.copytree(CHECKOUT / part, collection / part)
        if file:
            source = collection / "plugins/module_utils" / file
            source.write_text(source.read_text().replace(text, replacement))
            compile(source.read_text(), file, "exec")
        command = [sys.executable, "-m", "pytest", "-xq", "-rfE", "-p", "no:cacheprovider", *(tests or SCENES)]
        done = subprocess.run(command, cwd=CHECKOUT, env={**os.environ, "PYTHONPATH": folder}, capture_output=True)
    if done.returncode not in (0, 1):
        sys.exit(f"The tests did not run with {file} changed:\n{done.stdout.decode()[-2000:]}")
    return re.findall(r"(?m)^(?:FAILED|ERROR) (\S+)", done.stdout.decode())[0] if done.returncode else ""


def main(words):
    chosen = [rule for rule in RULES if not words or any(word in rule[0] for word in words)]
    unguarded = []
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for test in threads.map(lambda tests: first_failure("", "", "", *tests), {rule[4:] for rule in chosen}):
            if test:
                sys.exit(f"{test} fails with no rule taken out.")
        for (name, *_), test in zip(chosen, threads.map(lambda rule: first_failure(*rule[1:]), chosen), strict=True):
            print(f"{name:40}{test or 'UNGUARDED'}", flush=True)
            unguarded += [name] * (not test)
    sys.exit(f"{len(unguarded)} of {len(chosen)} rules have no test." if unguarded else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
