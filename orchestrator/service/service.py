"""The parts of the service, put together. Each part keeps its storage to itself."""

from collections.abc import Collection

from toolrelay.config.settings import Settings
from toolrelay.ledger import Ledger
from toolrelay.redis.signals import Signals

from ..alerts.receivers import NOWHERE, Receivers
from ..providers import Models
from .admission import Admission
from .alerts import Alerts
from .builds import Builds
from .calls import Calls
from .completions import Completions
from .customers import Customers
from .error_groups import ErrorGroups
from .files import Files
from .fleet import Fleet
from .lookups import Lookups
from .requests.messages import Messages
from .runs import Runs
from .shutdown import Shutdown
from .tools import Tools
from .traces import Traces
from .waiting import LongPolls


class Service:
    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        signals: Signals,
        models: Models,
        shutdown: Shutdown,
        webhook_tenants: Collection[str] = (),
        alert_receivers: Receivers = NOWHERE,
    ) -> None:
        polls = LongPolls(ledger, signals, shutdown)
        self.admission = Admission(settings, ledger, signals, models, polls, webhook_tenants)
        self.messages = Messages(ledger, self.admission, polls)
        self.runs = Runs(ledger, models, polls)
        self.traces = Traces(ledger, signals, shutdown, self.runs)
        self.lookups = Lookups(ledger, self.runs)
        self.calls = Calls(ledger)
        self.completions = Completions(settings, ledger)
        self.files = Files(ledger)
        self.customers = Customers(ledger)
        self.error_groups = ErrorGroups(ledger)
        self.alerts = Alerts(ledger, alert_receivers)
        self.tools = Tools(ledger)
        self.builds = Builds(ledger)
        self.fleet = Fleet(settings, ledger, models, polls)
