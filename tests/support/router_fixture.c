#include "support/router_fixture.h"

#include "base/units.h"
#include "support/test_scheduler.h"

void router_fixture_init(struct router_fixture *fixture, enum neighbour_kind kind)
{
	*fixture = (struct router_fixture){ .local_node = { { { 1 } }, "self" },
					    .peer = { { { 2 } }, "peer" },
					    .budget.max_bytes = MIB };
	scheduler_init(&fixture->scheduler, SECOND);
	task_init(&fixture->owner, &fixture->scheduler, test_scheduler_ignore_wakeup);
	router_init(&fixture->router, &fixture->scheduler, &fixture->local_node,
		    &(struct tee_config){ .budget = &fixture->budget, .log = &fixture->log });
	fixture->neighbour = router_add_neighbour(&fixture->router, "link", &fixture->owner);
	fixture->neighbour->claimed_id = fixture->peer.id;
	router_identify_neighbour(fixture->neighbour, kind, &fixture->peer, false);
}

void router_fixture_clear(struct router_fixture *fixture)
{
	router_remove_neighbour(fixture->neighbour);
	router_clear(&fixture->router);
}
