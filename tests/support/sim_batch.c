#include "support/sim_batch.h"

#include "base/memory.h"
#include "pipe/pattern.h"
#include "support/test.h"

static struct sim_transfer_config get_transfer_config(const struct sim_batch *batch, uint32_t index)
{
	struct sim_transfer_config config = batch->config.transfer;

	config.name = index % 3 == 2 ? "jam" : "job";
	config.manifest =
		(struct manifest_reference){ batch->manifest_id, index, batch->config.pipe_count };
	config.is_last = index + 1 == batch->config.pipe_count;
	return config;
}

static struct sim_transfer *open_next_pipe(struct sim_batch *batch)
{
	uint32_t index = batch->opened_count++;

	sim_transfer_set_from_host(batch->sender)->pending_count--;
	return batch->transfers[index] =
		       sim_transfer_start(batch->sender, get_transfer_config(batch, index));
}

static void run_batch_task(struct task *task)
{
	struct sim_batch *batch = CONTAINER_OF(task, struct sim_batch, task);
	const struct sim_batch_config *config = &batch->config;

	while (batch->opened_count < config->pipe_count &&
	       batch->sender->open_source_count < config->max_open_count)
		open_next_pipe(batch);
	if (batch->opened_count < config->pipe_count)
		task_wake_at(task, task_get_time(task) + config->open_interval_ns);
}

struct sim_batch *sim_batch_start(struct host *sender, const struct sim_batch_config *config)
{
	struct sim_batch *batch = sender->batch = memory_allocate_zeroed(
		1, sizeof(*batch) + config->pipe_count * sizeof(struct sim_transfer *));

	batch->config = *config;
	batch->sender = sender;
	batch->manifest_id = random_get_u64(sender->network->random);
	for (uint32_t i = 0; i < config->pipe_count; i++) {
		struct sim_transfer_config transfer_config = get_transfer_config(batch, i);
		struct pipe_info info = { .name = transfer_config.name,
					  .attributes.entries =
						  (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){} };

		attribute_list_add_manifest_reference(&info.attributes, &transfer_config.manifest);
		manifest_table_declare_pipe(&sender->session.manifests, &sender->source_port,
					    &sender->engine.node, &info);
	}
	sim_transfer_set_from_host(sender)->pending_count += config->pipe_count;
	task_init(&batch->task, sender->engine.scheduler, run_batch_task);
	task_wake(&batch->task);
	return batch;
}

void sim_batch_stop(struct sim_batch *batch, const char *reason)
{
	while (batch->opened_count < batch->config.pipe_count)
		pipe_abort(open_next_pipe(batch)->source.pipe, "%s", reason);
	task_cancel(&batch->task);
}

static bool has_started(struct sim_transfer *transfer, const struct host *receiver)
{
	const struct host_sink *sink;

	LIST_FOREACH (sink, &receiver->sinks, entry)
		if (sink->transfer == transfer && sink->sim.pipe->is_started)
			return true;
	return transfer && sim_transfer_get_outcome(transfer, receiver)->start_count > 0;
}

static bool is_permitted(const struct sim_batch *batch, const struct host *receiver,
			 const char *name)
{
	return principal_has_right(batch->sender->principal, RIGHT_SEND, name) &&
	       principal_has_right(receiver->principal, RIGHT_RECEIVE, name);
}

uint32_t sim_batch_count_missing(struct sim_batch *batch, const struct host *receiver)
{
	uint32_t missing_count = 0;

	for (uint32_t i = 0; i < batch->config.pipe_count; i++) {
		const char *name = get_transfer_config(batch, i).name;

		missing_count += pattern_matches(receiver->subscription, name) &&
				 is_permitted(batch, receiver, name) &&
				 !has_started(batch->transfers[i], receiver);
	}
	return missing_count;
}

static void assert_names_permitted(const struct sim_batch *batch, const struct host *receiver,
				   const struct manifest *manifest)
{
	char text[MAX_REASON_LENGTH + 1];
	struct manifest_record record;

	for (size_t i = 0; i < manifest->segment_count; i++) {
		struct reader reader =
			reader_create(manifest->segments[i].data, manifest->segments[i].size);

		while (manifest_decode_record(&reader, &record, text) == DECODE_OK)
			if (record.type == MANIFEST_RECORD_NAME && text[0])
				assert_true(is_permitted(batch, receiver, text));
	}
}

static void check_manifest_result(struct manifest_subscriber *subscriber, const struct node *origin,
				  const struct manifest *manifest)
{
	struct host *receiver =
		CONTAINER_OF(subscriber, struct host, subscriptions.manifest_subscriber);
	struct sim_batch *batch = sim_network_find_host(receiver->network, origin->name)->batch;
	struct manifest_summary summary = manifest_summarize(manifest);

	assert_in_range(sim_batch_count_missing(batch, receiver), 0,
			summary.missing_count + summary.unnamed_count);
	assert_names_permitted(batch, receiver, manifest);
	receiver->manifest_result_count++;
	receiver->last_manifest_summary = summary;
	receiver->shipped_subscriber.handle_result(subscriber, origin, manifest);
}

static void reject_unlisted_pipe(struct manifest_subscriber *, const struct node *origin)
{
	fail_msg("a pipe of %s arrived without its manifest reference", origin->name);
}

void sim_batch_check_manifests(struct host *receiver)
{
	struct manifest_subscriber *subscriber = &receiver->subscriptions.manifest_subscriber;

	receiver->shipped_subscriber = *subscriber;
	subscriber->handle_result = check_manifest_result;
	subscriber->handle_unlisted_pipe = reject_unlisted_pipe;
}

/* Whether an earlier process with the --id of `receiver` has joined `transfer`. */
static bool is_continuation(struct sim_transfer *transfer, const struct host *receiver)
{
	for (size_t i = 0; i < receiver->index; i++) {
		const struct host *host = receiver->network->hosts[i];

		if (id_is_equal(&host->engine.node.id, &receiver->engine.node.id) &&
		    (has_started(transfer, host) ||
		     sim_transfer_get_outcome(transfer, host)->has_joined))
			return true;
	}
	return false;
}

/*
 * A real sender has one pipe for each name, so one pipe satisfies a literal subscription. A
 * restarted receiver cannot know about the pipes of its predecessor; the sender accounts for those.
 */
void sim_batch_assert_none_partial(const struct host *receiver)
{
	if (pattern_is_literal(receiver->subscription) || receiver->predecessor)
		return;
	for (size_t i = 0; i < receiver->network->host_count; i++) {
		struct sim_batch *batch = receiver->network->hosts[i]->batch;

		for (uint32_t j = 0; batch && j < batch->opened_count; j++)
			if (has_started(batch->transfers[j], receiver) &&
			    !is_continuation(batch->transfers[j], receiver) &&
			    sim_batch_count_missing(batch, receiver) > 0)
				fail_msg("%s exits 0, and lacks pipes of %s",
					 receiver->engine.node.name,
					 batch->sender->engine.node.name);
	}
}
