import jaxagg as ja
from jaxagg.plot.overlay import overlays


def test_a_run_records_the_conditions_that_its_model_fails():
    station, tiger, turns = ja.envs.service_rate(memory=2), ja.envs.tiger(), ja.envs.alternation()
    memories = {
        station: ja.agent_state.customer_present(),
        tiger: ja.agent_state.window(tiger, 1),
        turns: ja.agent_state.window(turns, 1),
    }
    found = []
    for env, memory in memories.items():
        result = ja.run(env, ja.learners.OptimisticQ(memory), steps=10)
        found.append(overlays(result, {"averaging_time": 1}).item().faults)
    assert found == [
        ["it is not true that the rewards lie within reward_range"],
        ["it is not true that agent state, action and observation determine the reward"],
        [],
    ]
