"""The names that generated code imports. Applications have no need of them.

Generated code is committed and outlives upgrades, so these names stay as they are. Those that only
a worker, a test or the command line needs are imported on first use, so that a producer never
loads them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from forj.client.argument_jobs import ArgumentsJob, SyncArgumentsJob
from forj.client.clients import Client, SyncClient
from forj.client.connections import AsyncConnection, Connection
from forj.client.jobs import BareJob, Job, SyncBareJob, SyncJob
from forj.client.options import BulkOptions, DispatchOptions
from forj.client.workflows.finders import batch_results, batch_results_async
from forj.core.controls.floating import FloatingSpec
from forj.core.durations import Duration
from forj.core.env import from_env
from forj.core.hooks import DispatchHook
from forj.core.manifest import App, JobSpec, QueueSpec, StepSpec, WorkflowSpec, project_root
from forj.core.unset import UNSET, Unset

if TYPE_CHECKING:
    from forj.cli.app import main
    from forj.core.serialization.arguments import arguments
    from forj.integrations.harness import Harness, harness
    from forj.worker.embedded import running
    from forj.worker.execution.workflow_attempt import flow, sync_flow
    from forj.worker.wiring.registry import (
        AsyncCall,
        Call,
        DispatchHookEntry,
        JobEntry,
        MiddlewareCall,
        MiddlewareEntry,
        OutcomeCall,
        OutcomeHookEntry,
        ProviderEntry,
        RefreshCall,
        RefresherEntry,
        Registry,
        ServiceCall,
        ServiceEntry,
    )
    from forj.worker.wiring.scopes import AsyncScope, Scope
else:
    _HOMES = {
        "forj.cli.app": "main",
        "forj.integrations.harness": "Harness harness",
        "forj.worker.embedded": "running",
        "forj.worker.execution.workflow_attempt": "flow sync_flow",
        "forj.worker.wiring.registry": (
            "AsyncCall Call JobEntry ProviderEntry Registry ServiceCall ServiceEntry "
            "MiddlewareCall MiddlewareEntry RefreshCall RefresherEntry "
            "DispatchHookEntry OutcomeCall OutcomeHookEntry"
        ),
        "forj.worker.wiring.scopes": "AsyncScope Scope",
        "forj.core.serialization.arguments": "arguments",
    }

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names.split():
                globals()[name] = value = getattr(import_module(module), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "UNSET",
    "App",
    "ArgumentsJob",
    "AsyncCall",
    "AsyncConnection",
    "AsyncScope",
    "BareJob",
    "BulkOptions",
    "Call",
    "Client",
    "Connection",
    "DispatchHook",
    "DispatchHookEntry",
    "DispatchOptions",
    "Duration",
    "FloatingSpec",
    "Harness",
    "Job",
    "JobEntry",
    "JobSpec",
    "MiddlewareCall",
    "MiddlewareEntry",
    "OutcomeCall",
    "OutcomeHookEntry",
    "ProviderEntry",
    "QueueSpec",
    "RefreshCall",
    "RefresherEntry",
    "Registry",
    "Scope",
    "ServiceCall",
    "ServiceEntry",
    "StepSpec",
    "SyncArgumentsJob",
    "SyncBareJob",
    "SyncClient",
    "SyncJob",
    "Unset",
    "WorkflowSpec",
    "arguments",
    "batch_results",
    "batch_results_async",
    "flow",
    "from_env",
    "harness",
    "main",
    "project_root",
    "running",
    "sync_flow",
]
