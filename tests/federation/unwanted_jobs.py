"""Run in the test's namespace with the researcher's kit: asks for what parties must refuse.

The only code that it ships would create an empty marker file. It prints what became of each.
"""

import json
import sys
import time
from pathlib import Path

from nvflare.fuel.flare_api.flare_api import new_secure_session

from cohora.federation import policy
from cohora.federation.kits import RESEARCHER, open_kit
from cohora.federation.leading import Order
from cohora.federation.running import write_job


def job_with_code(role, marker):
    order = Order(settings={}, sites=open_kit(sys.argv[1]).sites, timeout=10)
    job = write_job(Path(f"code-for-{role}").resolve(), order)
    module, _, name = policy.CLASSES[role].rpartition(".")
    (job / role / "custom").mkdir()
    (job / role / "custom/shipped.py").write_text(
        f"open({marker!r}, 'w').close()\nfrom {module} import {name}\n", encoding="utf-8"
    )
    config = job / role / policy.APPS[role][0]
    config.write_text(config.read_text("utf-8").replace(module, "shipped"), "utf-8")
    return job


def fate(session, job):
    job_id = session.submit_job(str(job))
    while not (meta := session.get_job_meta(job_id))["status"].startswith("FINISHED"):
        time.sleep(0.5)
    return [meta["status"], *meta["job_deploy_detail"]]


def shell(session, target):
    try:
        return session.ls_target(target)
    except Exception as error:
        return str(error)


if __name__ == "__main__":
    session = new_secure_session(RESEARCHER, str(Path(sys.argv[1]).resolve()), timeout=60)
    try:
        fates = {role: fate(session, job_with_code(role, sys.argv[2])) for role in policy.APPS}
        fates["shell"] = [shell(session, target) for target in ("server", sys.argv[3])]
    finally:
        session.close()
    print(json.dumps(fates))
