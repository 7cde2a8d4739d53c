/* Fuzzes route announcements, through the router and the status output. */
#include <string.h>

#include "base/memory.h"
#include "route/relay_status.h"
#include "route/status_format.h"
#include "support/fuzz.h"
#include "support/router_fixture.h"
#include "support/test_principal.h"

static void check_status(struct router *router)
{
	json_t *status = relay_status_build_json(router);
	char *tables = status_format_tables(status), *dot = status_format_dot(status);

	assert(!strchr(tables, '\033') && !strchr(dot, '\033'));
	free(tables);
	free(dot);
	json_decref(status);
}

/* No route may match a name outside the right, even one that is spelt like a pattern. */
static void check_rights(struct router *router, const struct principal *principal)
{
	static const char *const names[] = { "jam", "db", "log", "job2", "*", "x.logs", "web" };

	for (size_t i = 0; i < COUNT_OF(names); i++)
		assert(!routing_table_get_next_match(&router->table, names[i], nullptr));
	for (struct route_destination *destination = nullptr;
	     (destination = routing_table_get_next(&router->table, destination));)
		assert(principal_has_right(principal, RIGHT_RECEIVE,
					   destination->subscription.text));
}

/* The first byte selects the neighbour's kind and rights, and the size of the chunks that carry the
 * rest. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct reader reader = reader_create(data, size);
	uint8_t selector = reader_read_u8(&reader);
	struct router_fixture fixture;

	router_fixture_init(&fixture, selector & 1 ? NEIGHBOUR_RELAY : NEIGHBOUR_SUBSCRIBER);
	struct neighbour *neighbour = fixture.neighbour;
	struct pipe *pipe = announcement_open_pipe(ANNOUNCE_PIPE_NAME, &fixture.peer, nullptr);

	if ((selector & 3) == 2)
		neighbour->principal = test_principal_create("peer", "receive=job,*.log,web?*");
	neighbour->port.accept(&neighbour->port, pipe);
	while (reader.remaining_bytes > 0) {
		size_t chunk_size = MIN(reader.remaining_bytes, 1 + (size_t)selector);
		struct slice slice =
			slice_copy(reader_consume_bytes(&reader, chunk_size), chunk_size);

		pipe_write_chunk(pipe, (struct chunk){ .slice = slice });
		scheduler_run_tasks(&fixture.scheduler, fixture.scheduler.now_ns + SECOND);
	}
	for (struct route_destination *destination = nullptr;
	     (destination =
		      routing_table_get_next_match(&fixture.router.table, "job", destination));)
		assert(destination->subscription.kind != SUBSCRIPTION_NAME ||
		       strcmp(destination->subscription.text, "job") == 0);
	assert(!neighbour->error || neighbour->routes.count == 0);
	if (neighbour->principal)
		check_rights(&fixture.router, neighbour->principal);
	check_status(&fixture.router);
	pipe_detach_producer(pipe);
	router_fixture_clear(&fixture);
	assert(fixture.router.table.destination_count == 0);
	return 0;
}
