"""The state machine's one step: (state, proposal) -> outcome, effects."""

import logging
from collections.abc import Callable
from typing import Any

from corral.fsm import commands
from corral.fsm.commands import Outcome, Proposal, Receipt, Refusal, Refused
from corral.fsm.handlers import (
    acl,
    allocs,
    batch,
    children,
    cluster,
    dependencies,
    deployments,
    disconnects,
    drains,
    evals,
    garbage,
    handover,
    jobs,
    keys,
    logins,
    namespaces,
    nodes,
    plans,
    restores,
    retries,
    time_limits,
    timers,
    usage,
    variables,
    volumes,
)
from corral.fsm.levels import ROLLBACK_LEVEL
from corral.fsm.store.effects import Effects
from corral.fsm.store.state import State
from corral.fsm.store.transaction import Transaction

log = logging.getLogger(__name__)


def _begin_epoch(txn: Transaction, _command: commands.BeginEpoch) -> Receipt:
    txn.state.epoch = txn.index
    return Receipt(txn.index)


HANDLERS: dict[type, Callable[[Transaction, Any], Receipt]] = {
    commands.BeginEpoch: _begin_epoch,
    commands.ShiftTimers: timers.shift_timers,
    commands.PutNamespace: namespaces.put_namespace,
    commands.DeleteNamespace: namespaces.delete_namespace,
    commands.RegisterJob: jobs.register_job,
    commands.StopJob: jobs.stop_job,
    commands.ExpireJob: batch.expire_job,
    commands.ExpireAllocs: time_limits.expire_allocs,
    commands.RevertJob: jobs.revert_job,
    commands.MarkStable: jobs.mark_stable,
    commands.TagVersion: jobs.tag_version,
    commands.ScaleJob: jobs.scale_job,
    commands.EvaluateJob: jobs.evaluate_job,
    commands.RetryJob: retries.retry_job,
    commands.DispatchJob: children.dispatch_job,
    commands.LaunchPeriodic: children.launch_periodic,
    commands.PromoteDeployment: deployments.promote_deployment,
    commands.PauseDeployment: deployments.pause_deployment,
    commands.FailDeployment: deployments.fail_deployment,
    commands.ExpireDeployment: deployments.expire_deployment,
    commands.SetAllocHealth: deployments.set_alloc_health,
    commands.StopAlloc: allocs.stop_alloc,
    commands.PutVariable: variables.put_variable,
    commands.DeleteVariable: variables.delete_variable,
    commands.AcquireLock: variables.acquire_lock,
    commands.RenewLock: variables.renew_lock,
    commands.ReleaseLock: variables.release_lock,
    commands.ExpireLock: variables.expire_lock,
    commands.PutNodePool: cluster.put_node_pool,
    commands.DeleteNodePool: cluster.delete_node_pool,
    commands.ConfigureScheduler: cluster.configure_scheduler,
    commands.BootstrapAcl: acl.bootstrap,
    commands.CreateToken: acl.create_token,
    commands.UpdateToken: acl.update_token,
    commands.DeleteToken: acl.delete_token,
    commands.PutPolicy: acl.put_policy,
    commands.DeletePolicy: acl.delete_policy,
    commands.PutRole: acl.put_role,
    commands.DeleteRole: acl.delete_role,
    commands.PutAuthMethod: logins.put_auth_method,
    commands.DeleteAuthMethod: logins.delete_auth_method,
    commands.PutBindingRule: logins.put_binding_rule,
    commands.DeleteBindingRule: logins.delete_binding_rule,
    commands.CreateOneTimeToken: logins.create_one_time_token,
    commands.SpendOneTimeToken: logins.spend_one_time_token,
    commands.DrainNode: drains.drain_node,
    commands.AdvanceDrain: drains.advance_drain,
    commands.PurgeNode: nodes.purge_node,
    commands.EvaluateNode: nodes.evaluate_node,
    commands.RegisterNode: nodes.register_node,
    commands.SetNodeStatus: nodes.set_node_status,
    commands.MarkOverdue: nodes.mark_overdue,
    commands.SetNodeEligibility: nodes.set_node_eligibility,
    commands.ReportAllocs: nodes.report_allocs,
    commands.ExpireDisconnected: disconnects.expire_disconnected,
    commands.PutVolume: volumes.put_volume,
    commands.DeleteVolume: volumes.delete_volume,
    commands.ReportVolume: volumes.report_volume,
    commands.DeleteVolumeClaim: volumes.delete_volume_claim,
    commands.CancelEvals: evals.cancel_evals,
    commands.FailEval: evals.fail_eval,
    commands.ApplyPlan: plans.apply_plan,
    commands.Collect: garbage.collect,
    commands.StageRestore: restores.stage_restore,
    commands.FinishRestore: restores.finish_restore,
    commands.RaiseLevel: keys.raise_level,
    commands.RotateKey: keys.rotate_key,
    commands.RotateSigningKey: keys.rotate_signing_key,
    commands.Reseal: keys.reseal,
    commands.RetireKeys: keys.retire_keys,
}


def apply(state: State, proposal: Proposal) -> tuple[Outcome, Effects]:
    if proposal.epoch is not None:
        if proposal.epoch != state.epoch:
            return Refusal("conflict", f"epoch {proposal.epoch} is over"), Effects()
        return _carry_out(state, proposal)

    if earlier := state.requests.outcome(proposal.request_id):
        return earlier, Effects()
    outcome, effects = _carry_out(state, proposal)
    state.requests.remember(proposal.request_id, outcome)
    return outcome, effects


def _carry_out(state: State, proposal: Proposal) -> tuple[Outcome, Effects]:
    txn = Transaction(state, proposal.now_ns, proposal.request_id, proposal.level)
    command = proposal.command
    try:
        receipt = HANDLERS[type(command)](txn, command)
        _follow_up(txn)
    except Refused as refused:
        refusal = Refusal(refused.kind, refused.message)
    except MemoryError:
        raise  # the other servers may have carried the command out, so this one must stop
    except Exception as error:
        # A bug. It strikes every server alike, so stopping would take the whole cluster down, and
        # again at each restart when the log is replayed.
        name = type(command).__name__
        log.exception("applying %s failed", name)
        refusal = Refusal("internal", f"applying {name} failed with {type(error).__name__}")
    else:
        txn.commit()
        return receipt, txn.effects
    if proposal.level < ROLLBACK_LEVEL:
        txn.reindex_records()
        return refusal, txn.effects  # as every other server of that level does
    txn.roll_back()
    state.failures += refusal.kind == "internal"
    return refusal, Effects()


def _follow_up(txn: Transaction) -> None:
    """Does what any command may have made due. Most make nothing due, and pay only for the asking."""
    if txn.state.dependants:
        dependencies.decide_dependencies(txn)
    if txn.state.held_back:
        handover.release_held_back(txn)
    if txn.effects.freed_nodes:
        disconnects.note_disconnected_nodes(txn)
    if txn.settled_allocs:
        usage.record_usage(txn)
    txn.finish()
    children.note_ended_launches(txn)
