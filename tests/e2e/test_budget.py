"""`sweep.budget` through the real command."""

from support import QUICK, statuses

FAR_APART = [*QUICK, "device.step_ms=5,50"]


def test_it_stops_once_the_comparison_is_settled(project):
    done = project.run(*FAR_APART, "sweep.budget=1h")
    sweep = project.json("show")
    found = sweep["cells"][1]["comparison"]
    assert found["verdict"] == "slower" and 3 <= found["rounds"] == len(sweep["trials"]) / 2 < 30
    assert f"After {found['rounds']} rounds" in done.stderr and "], slower" in done.stderr
    assert len(project.runs()) == len(sweep["trials"]) + 1
    assert "for up to 1 h" in project.run("rerun", "latest", "dry_run=true", "--yes").stdout


def test_it_stops_when_the_time_is_spent_and_can_be_given_more(project):
    done = project.run(*FAR_APART, "sweep.budget=0.1s")
    assert "no room for another round" in done.stderr
    assert statuses(project.json("resume")) == ["finished"] * 2
    sweep = project.json("resume", "sweep.budget=10m")
    assert (sweep["cells"][1]["comparison"]["verdict"], sweep["looks"]) == ("slower", 1)
    rounds = len(sweep["trials"]) // 2
    more = project.json("resume", f"sweep.rounds={rounds + 1}")
    assert (len(more["trials"]), more["looks"]) == (2 * rounds + 2, 1)
    assert "no length of time" in project.run("resume", "sweep.budget=soon", code=2).stderr
