/* Fuzzes the bytes of a manifest pipe, through a table that subscribes and republishes. */
#include <assert.h>

#include "base/memory.h"
#include "base/units.h"
#include "pipe/switch.h"
#include "support/fuzz.h"

constexpr uint32_t PIPE_COUNT = 8;

struct manifest_table_fixture {
	struct scheduler scheduler;
	struct manifest_table table;
	struct manifest_subscriber subscriber;
	struct manifest_visitor visitor;
	struct pipe_switch pipe_switch;
	struct port upstream, downstream;
	struct pipe *published_pipe;
	uint32_t result_count, visited_count;
};

static bool is_subscribed(struct manifest_subscriber *, const char *name, const struct id *)
{
	return name[0] != 'x';
}

static void count_name(struct manifest_visitor *visitor, const char *name)
{
	assert(name[0] != 'x');
	CONTAINER_OF(visitor, struct manifest_table_fixture, visitor)->visited_count++;
}

static void handle_result(struct manifest_subscriber *subscriber, const struct node *,
			  const struct manifest *manifest)
{
	struct manifest_table_fixture *fixture =
		CONTAINER_OF(subscriber, struct manifest_table_fixture, subscriber);
	struct manifest_summary summary = manifest_summarize(manifest);

	manifest_visit_missing(manifest, &fixture->visitor);
	assert(fixture->visited_count == summary.missing_count);
	assert(summary.missing_count + summary.unnamed_count < PIPE_COUNT);
	fixture->result_count++;
}

static bool can_accept_pipe(struct port *, const struct pipe_info *)
{
	return true;
}

static void accept_pipe(struct port *port, struct pipe *pipe)
{
	struct manifest_table_fixture *fixture =
		CONTAINER_OF(port, struct manifest_table_fixture, downstream);

	if (pipe_info_is_manifest(pipe->info)) {
		fixture->published_pipe = pipe;
		return;
	}
	manifest_table_mark_received(&fixture->table, pipe);
	pipe_detach_consumer(pipe);
}

static struct pipe *offer_pipe(struct manifest_table_fixture *fixture, const char *name)
{
	struct pipe_info info = { .name = name,
				  .attributes.entries = (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){} };

	attribute_list_add_manifest_reference(
		&info.attributes, &(struct manifest_reference){ .pipe_count = PIPE_COUNT });
	struct pipe *pipe = pipe_create(&info, nullptr, nullptr);

	switch_offer_pipe(&fixture->upstream, pipe);
	return pipe;
}

static void init_fixture(struct manifest_table_fixture *fixture)
{
	*fixture = (struct manifest_table_fixture){
		.subscriber = { .is_subscribed = is_subscribed, .handle_result = handle_result },
		.visitor.visit = count_name,
		.upstream = { .can_accept = can_accept_pipe, .manifest_mode = MANIFESTS_EXCHANGED },
		.downstream = { .can_accept = can_accept_pipe,
				.accept = accept_pipe,
				.manifest_mode = MANIFESTS_EXCHANGED },
	};
	scheduler_init(&fixture->scheduler, SECOND);
	manifest_table_init(&fixture->table, &fixture->scheduler);
	fixture->table.subscriber = &fixture->subscriber;
	fixture->table.is_relay = true;
	switch_init(&fixture->pipe_switch, &fixture->scheduler);
	fixture->pipe_switch.manifests = &fixture->table;
	switch_attach_port(&fixture->pipe_switch, &fixture->upstream);
	switch_attach_port(&fixture->pipe_switch, &fixture->downstream);
}

/* The first byte chooses the size of the chunks into which the rest is split. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct reader reader = reader_create(data, size);
	size_t max_chunk_size = 1 + (size_t)reader_read_u8(&reader);
	struct manifest_table_fixture fixture;

	init_fixture(&fixture);
	struct pipe *pipe = offer_pipe(&fixture, MANIFEST_PIPE_NAME);

	pipe_detach_producer(offer_pipe(&fixture, "first"));
	while (reader.remaining_bytes > 0) {
		size_t chunk_size = MIN(reader.remaining_bytes, max_chunk_size);
		struct slice slice =
			slice_copy(reader_consume_bytes(&reader, chunk_size), chunk_size);

		pipe_write_chunk(pipe, (struct chunk){ .slice = slice });
		scheduler_run_tasks(&fixture.scheduler, fixture.scheduler.now_ns + SECOND);
	}
	pipe_detach_producer(pipe);
	scheduler_run_tasks(&fixture.scheduler, fixture.scheduler.now_ns + SECOND);
	assert(fixture.result_count == 1 && fixture.table.size == 0);
	assert(fixture.published_pipe->state == PIPE_ENDED);
	/* Each pipe has at most a name and a CLOSED record, whatever the input repeats. */
	assert(fixture.published_pipe->written.bytes <=
	       (PIPE_COUNT + 1) * (2 * MANIFEST_RECORD_HEADER_SIZE + MAX_REASON_LENGTH));
	pipe_detach_consumer(fixture.published_pipe);
	switch_detach_port(&fixture.upstream);
	switch_detach_port(&fixture.downstream);
	switch_clear(&fixture.pipe_switch);
	manifest_table_clear(&fixture.table);
	return 0;
}
