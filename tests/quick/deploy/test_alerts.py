import subprocess

import yaml

from tests.docs import read_page
from tests.quick.deploy.prometheus import DEPLOY, needs

FOLDER = DEPLOY / "prometheus"


@needs("promtool")
def test_the_rules_pass_their_unit_tests():
    subprocess.run(["promtool", "test", "rules", FOLDER / "alerts.test.yml"], check=True)


def test_every_alert_fires_in_a_unit_test_and_is_in_the_guide():
    (group,) = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
    alerts = {rule["alert"] for rule in group["rules"] if "alert" in rule}
    cases = yaml.safe_load((FOLDER / "alerts.test.yml").read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if check["exp_alerts"]} == alerts
    guide = read_page("docs/operating.md")
    assert [alert for alert in alerts if alert not in guide] == []
