import re
import subprocess

import yaml

from tests.docs import read_page
from tests.quick.deploy.prometheus import DEPLOY, needs
from tests.quick.orchestrator.alerts.trouble import everything_wrong
from toolrelay.orchestrator.alerts.conditions import CONDITIONS

FOLDER = DEPLOY / "prometheus"


@needs("promtool")
def test_the_rules_pass_their_unit_tests():
    subprocess.run(["promtool", "test", "rules", FOLDER / "alerts.test.yml"], check=True)


def read_rules():
    (group,) = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
    return {rule["alert"]: rule for rule in group["rules"] if "alert" in rule}


def test_each_condition_has_a_rule_that_repeats_it_with_its_labels_and_severity():
    rules = read_rules()
    for name, severity, _, find in CONDITIONS:
        rule, labels = rules.pop(name), next(find(everything_wrong())).labels
        by = ", ".join(["job", *labels])
        assert rule["expr"] == f'max by ({by}) (toolrelay_alert{{name="{name}"}})'
        assert rule["labels"] == {"severity": severity}
        assert set(re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))) <= labels.keys()
    assert rules.keys() == {"ToolrelayDown", "ToolrelayAlertsUnchecked"}


def test_every_alert_is_in_the_guide():
    page = read_page("docs/reference/monitoring.md")
    listed = re.findall(r"^\| `(Toolrelay\w+)` \|", page, re.MULTILINE)
    assert sorted(listed) == sorted(read_rules())
