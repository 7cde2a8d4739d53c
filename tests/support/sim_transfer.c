#include "support/sim_transfer.h"

#include "base/memory.h"
#include "pipe/attempt.h"
#include "support/test.h"

constexpr uint64_t REPLY_SIZE = 100;
constexpr uint8_t UNKNOWN_ATTRIBUTE_TYPE = 0x7f;
constexpr size_t SEEKABLE_ATTRIBUTE_SIZE = 3;

struct sim_transfer_set *sim_transfer_set_from_host(const struct host *host)
{
	return CONTAINER_OF(host->network, struct sim_transfer_set, network);
}

struct sim_outcome *sim_transfer_get_outcome(struct sim_transfer *transfer, const struct host *host)
{
	size_t old_count = transfer->outcome_count, count = host->network->host_count;

	if (host->index >= old_count) {
		transfer->outcomes =
			memory_reallocate(transfer->outcomes, count, sizeof(struct sim_outcome));
		memset(transfer->outcomes + old_count, 0,
		       (count - old_count) * sizeof(struct sim_outcome));
		transfer->outcome_count = count;
	}
	return &transfer->outcomes[host->index];
}

/* Whether a process with the same --id has continued the messages behind a relay, to their end. */
static bool is_completed_by_replacement(struct sim_transfer *transfer, const struct host *receiver)
{
	const struct sim_network *network = receiver->network;

	if (transfer->sender->resume_timeout_ns == 0 ||
	    !attempt_is_applicable(&transfer->source.info) ||
	    sim_transfer_get_outcome(transfer, receiver)->completion_count > 0)
		return false;
	for (size_t i = receiver->index + 1; i < network->host_count; i++)
		if (id_is_equal(&network->hosts[i]->engine.node.id, &receiver->engine.node.id) &&
		    sim_transfer_get_outcome(transfer, network->hosts[i])->completion_count > 0)
			return true;
	return false;
}

/*
 * Whether a sink timed out while the sender was absent, and another sink of the same process then
 * completed the pipe, so that every message from the first is durable.
 */
static bool is_completed_by_later_sink(const struct sim_transfer *transfer,
				       const struct sim_outcome *outcome)
{
	return transfer->sender->resume_timeout_ns > 0 &&
	       attempt_is_applicable(&transfer->source.info) && outcome->failure_count > 0 &&
	       outcome->completion_count > 0 &&
	       outcome->durable_index == transfer->source.payload.message_count;
}

/* A receiver whose JOIN never reached the sender was late, and is not part of the result. */
static void check_outcome(struct sim_transfer *transfer, const struct host *receiver)
{
	struct sim_outcome outcome = *sim_transfer_get_outcome(transfer, receiver);
	const struct sim_transfer_config *config = &transfer->config;
	const char *name = receiver->engine.node.name;
	bool is_live = config->expected_count == 0 || config->is_best_effort;
	bool has_left_early =
		outcome.start_count > outcome.completion_count + outcome.failure_count;

	if (is_completed_by_replacement(transfer, receiver))
		return;
	if (outcome.is_confirmed && outcome.completion_count == 0 &&
	    !(has_left_early && config->expected_count == 0))
		fail_msg("%s confirmed a pipe that it did not complete", name);
	/* Only a sender that resumes may continue a pipe that is not live at a new receiver. */
	if (outcome.completion_count > 0 && outcome.first_message_index > 0 && !is_live &&
	    transfer->sender->resume_timeout_ns == 0)
		fail_msg("%s completed a pipe that is not live without its first messages", name);
	if (!transfer->has_succeeded || config->expected_count == 0 || !outcome.has_joined)
		return;
	/* A restarted receiver continues a pipe of messages where its durable part ends. */
	while (outcome.completion_count == 0 && config->kind != PIPE_BYTES && receiver->successor) {
		receiver = receiver->successor;
		outcome = *sim_transfer_get_outcome(transfer, receiver);
	}
	if (is_completed_by_later_sink(transfer, &outcome))
		return;
	if (outcome.completion_count == 0 || outcome.is_partial)
		fail_msg("%s succeeded, and %s did not", transfer->sender->engine.node.name, name);
	if (outcome.has_joined_before_start && outcome.first_message_index > 0 &&
	    !receiver->predecessor)
		fail_msg("%s joined before the start, and lacks the first messages", name);
	if (!is_live && outcome.durable_index < transfer->source.payload.message_count)
		fail_msg("%s succeeded, and %s has only %ju durable messages",
			 transfer->sender->engine.node.name, name,
			 (uintmax_t)outcome.durable_index);
}

static void check_transfer(struct sim_transfer *transfer)
{
	const struct sim_source *source = &transfer->source;
	const char *name = transfer->sender->engine.node.name;
	unsigned start_count = 0, completion_count = 0;

	for (size_t i = 0; i < transfer->outcome_count; i++) {
		check_outcome(transfer, transfer->sender->network->hosts[i]);
		start_count += transfer->outcomes[i].start_count;
		completion_count += transfer->outcomes[i].completion_count;
	}
	if (transfer->has_succeeded && completion_count < transfer->config.expected_count)
		fail_msg("%s succeeded with %u complete receivers", name, completion_count);
	if ((transfer->has_succeeded || completion_count > 0) &&
	    (source->has_reached_eof ? source->should_fail : !pipe_info_is_live(&source->info)))
		fail_msg("a pipe of %s is complete, though its source did not reach EOF", name);
	if (transfer->config.is_duplex && start_count > 1)
		fail_msg("a connection of %s was made twice", name);
}

/* A connection that fails does not affect the exit status. */
static void check_successful_exit(struct host *host)
{
	struct sim_transfer_set *transfers = sim_transfer_set_from_host(host);
	const char *name = host->engine.node.name;
	unsigned start_count = 0;

	for (size_t i = 0; i < transfers->count; i++) {
		struct sim_transfer *transfer = transfers->items[i];
		const struct sim_outcome *outcome = sim_transfer_get_outcome(transfer, host);

		start_count += outcome->start_count;
		if (!transfer->config.is_duplex &&
		    (transfer->sender == host ? !transfer->has_succeeded
					      : outcome->failure_count > 0))
			fail_msg("%s exits 0, though a pipe of %s failed", name,
				 transfer->sender->engine.node.name);
	}
	if (host->role == ROLE_RECEIVER && !host->is_persistent && start_count == 0)
		fail_msg("%s exits 0 without a pipe", name);
}

/* Only its id tells a restart with the same node name from the earlier process. */
static const struct host *find_subscriber(const struct sim_network *network,
					  const struct node *subscriber)
{
	for (size_t i = 0; i < network->host_count; i++) {
		const struct node *node = &network->hosts[i]->engine.node;

		if (id_is_equal(&node->id, &subscriber->id) &&
		    strcmp(node->name, subscriber->name) == 0)
			return network->hosts[i];
	}
	return sim_network_find_host(network, subscriber->name);
}

static void observe_response(struct sim_source *source, const struct response *response)
{
	struct sim_transfer *transfer = CONTAINER_OF(source, struct sim_transfer, source);

	if (id_is_nil(&response->subscriber.id))
		return;
	struct sim_outcome *outcome = sim_transfer_get_outcome(
		transfer, find_subscriber(transfer->sender->network, &response->subscriber));

	log_event(&transfer->sender->log, "%s: %s: %s %s", transfer->config.name,
		  response->subscriber.name, response_kind_to_string(response->kind),
		  response->reason);
	outcome->has_joined |= response->kind != RESPONSE_DECLINE;
	outcome->has_joined &= response->kind != RESPONSE_REPLACED;
	outcome->has_joined_before_start |= outcome->has_joined && !source->pipe->is_started;
	outcome->is_confirmed |= response->kind == RESPONSE_COMPLETE;
	outcome->has_failed |= response->kind == RESPONSE_FAILED;
}

/* A transfer is done when its source and its echo are. */
static void try_finish_transfer(struct sim_source *source)
{
	struct sim_transfer *transfer = CONTAINER_OF(source, struct sim_transfer, source);
	struct host *sender = transfer->sender;
	struct host_sink *sink;

	if (transfer->echo_pipe)
		task_wake(&transfer->echo_task);
	if (transfer->echo_pipe || !source->is_done)
		return;
	transfer->is_done = true;
	transfer->has_succeeded = !source->error && sender->is_alive;
	transfer->confirmed_count = source->subscriber_counts[SUBSCRIBER_CONFIRMED];
	check_transfer(transfer);
	sim_transfer_set_from_host(sender)->pending_count--;
	sender->open_source_count--;
	task_wake(&sender->task);
	LIST_FOREACH (sink, &sender->sinks, entry)
		if (sink->reply == transfer)
			sim_sink_wake(&sink->sim);
}

static void read_echo(struct task *task)
{
	struct sim_transfer *transfer = CONTAINER_OF(task, struct sim_transfer, echo_task);
	struct sim_source *source = &transfer->source;
	struct pipe *pipe = transfer->echo_pipe;

	for (struct chunk chunk; pipe_pop_chunk(pipe, EXTENT_UNLIMITED, &chunk);) {
		test_payload_check_bytes(&source->payload, transfer->echoed_bytes, chunk.slice.data,
					 chunk.slice.size);
		slice_release(&chunk.slice);
		pipe_mark_consumed(pipe, pipe->dequeued);
		transfer->echoed_bytes = pipe->dequeued.bytes;
	}
	if (pipe->state == PIPE_ENDED)
		assert_int_equal(transfer->echoed_bytes, transfer->config.unit_count);
	if (pipe->state == PIPE_ABORTED && source->pipe)
		pipe_abort(source->pipe, "%s", pipe->reason);
	if (pipe->state == PIPE_OPEN && !source->error && !transfer->is_echo_interrupted)
		return;
	pipe_detach_consumer(pipe);
	transfer->echo_pipe = nullptr;
	task_cancel(task);
	try_finish_transfer(source);
}

/* Half of the pipes get an unknown attribute of any size, which every hop must pass on. */
static void add_attributes(struct sim_transfer *transfer, struct random *random)
{
	struct attribute_list *list = &transfer->source.info.attributes;
	uint8_t value[ATTRIBUTE_LIST_MAX_SIZE - 2];
	size_t reserved_size = transfer->sender->resume_timeout_ns ? 2 + ATTEMPT_REFERENCE_SIZE : 0;

	reserved_size += transfer->config.is_rewindable ? SEEKABLE_ATTRIBUTE_SIZE : 0;
	list->entries = transfer->attribute_storage;
	if (transfer->config.manifest.pipe_count > 0)
		attribute_list_add_manifest_reference(list, &transfer->config.manifest);
	if (transfer->config.request)
		attribute_list_add_request_uuid(list, &transfer->config.request->source.info.uuid);
	size_t size = random_get_between(random, 0, sizeof(value) - list->size - reserved_size);

	random_fill_bytes(random, value, size);
	if (random_get_bool(random, 0.5))
		attribute_list_append(list, UNKNOWN_ATTRIBUTE_TYPE,
				      &(struct writer){ .data = value, .size = size });
}

struct sim_transfer *sim_transfer_start(struct host *sender, struct sim_transfer_config config)
{
	struct sim_transfer_set *transfers = sim_transfer_set_from_host(sender);
	struct random *random = sender->network->random;
	struct sim_transfer *transfer = NEW(struct sim_transfer);
	struct sim_source *source = &transfer->source;
	bool is_bytes = config.kind == PIPE_BYTES;

	*transfer = (struct sim_transfer){ config, .sender = sender };
	*source = (struct sim_source){
		.info = { .uuid = random_get_id(random),
			  .name = config.name,
			  .destination_id = config.destination_id,
			  .size = config.is_rewindable ? config.unit_count : SIZE_UNKNOWN,
			  .expected_count = config.expected_count,
			  .kind = config.kind,
			  .compression_level = config.compression_level,
			  .is_best_effort = config.is_best_effort,
			  .is_duplex = config.is_duplex,
			  .accepts_replies = config.accepts_replies },
		.random = random,
		.size = is_bytes ? config.unit_count : config.unit_count * MAX_TEST_CHUNK_SIZE,
		.max_message_size = MAX_TEST_CHUNK_SIZE - TEST_MESSAGE_HEADER_SIZE,
		.message_limit = config.unit_count,
		.read_size = is_bytes && !config.read_size ? MAX_TEST_CHUNK_SIZE : config.read_size,
		.read_interval_ns = config.read_interval_ns,
		.waits_for_start = config.read_interval_ns > 0,
		.should_fail = config.should_fail,
		.has_holes = config.has_holes,
		.is_rewindable = config.is_rewindable,
		.is_seekable = config.is_rewindable,
		.observe_response = observe_response,
		.handle_result = try_finish_transfer,
	};
	add_attributes(transfer, random);
	/* accept_pipe() finds the transfer by the start of the UUID. */
	memcpy(source->info.uuid.bytes, &(uint32_t){ (uint32_t)transfers->count },
	       sizeof(uint32_t));
	ARRAY_APPEND(transfers->items, transfers->count, transfer);
	transfers->pending_count++;
	sender->open_source_count++;
	sender->has_more_sources &= !config.is_last;
	sim_source_start(source, &sender->engine, &sender->source_port);
	if (config.is_duplex) {
		task_init(&transfer->echo_task, sender->engine.scheduler, read_echo);
		transfer->echo_pipe = pipe_create_reverse(source->pipe);
		pipe_attach_consumer(transfer->echo_pipe, &transfer->echo_task);
	}
	switch_offer_pipe(&sender->source_port, source->pipe);
	return transfer;
}

struct sim_transfer *sim_transfer_start_via_relay(struct host *relay,
						  struct sim_transfer_config config)
{
	struct host *sender = sim_network_add_host(relay->network, ROLE_SENDER);

	host_dial_peer(sender, relay);
	return sim_transfer_start(sender, config);
}

void sim_transfer_abort_connections(struct host *sender, const char *reason)
{
	struct sim_transfer_set *transfers = sim_transfer_set_from_host(sender);

	for (size_t i = 0; i < transfers->count; i++) {
		struct sim_transfer *transfer = transfers->items[i];

		if (transfer->sender != sender || !transfer->echo_pipe)
			continue;
		if (transfer->source.pipe)
			pipe_cancel(transfer->source.pipe, "%s", reason);
		transfer->is_echo_interrupted = true;
		task_wake(&transfer->echo_task);
	}
}

static uint64_t get_durable_index(struct sim_transfer *transfer, const struct host *host)
{
	uint64_t index = 0;

	for (; host; host = host->predecessor)
		index = MAX(index, sim_transfer_get_outcome(transfer, host)->durable_index);
	return index;
}

static void record_outcome(struct sim_transfer *transfer, const struct host *host,
			   const struct sim_sink *sink)
{
	struct sim_outcome *outcome = sim_transfer_get_outcome(transfer, host);
	uint64_t durable_index = get_durable_index(transfer, host);
	bool is_complete = sink->state == SIM_SINK_COMPLETE;

	if (outcome->start_count++ > 0 && transfer->config.kind == PIPE_BYTES)
		fail_msg("%s got %s twice", host->engine.node.name, transfer->config.name);
	outcome->completion_count += is_complete;
	outcome->failure_count += sink->state == SIM_SINK_FAILED;
	outcome->is_partial |= sink->message_count > 0 && !is_complete;
	outcome->has_kept_data |= is_complete && sink->start_offset > 0;
	outcome->next_message_index = sink->next_index;
	if (sink->message_count > 0 || is_complete)
		outcome->first_message_index = sink->min_first_index;
	if (sink->min_first_index <= durable_index)
		durable_index = MAX(durable_index, sink->min_first_index + sink->durable_count);
	outcome->durable_index = durable_index;
}

/* As with a command, the reply opens when the sink starts, and the result follows the reply. */
static bool poll_replies(struct sim_sink *sim)
{
	struct host_sink *sink = CONTAINER_OF(sim, struct host_sink, sim);
	struct sim_transfer *request = sink->transfer;

	if (!request->config.accepts_replies)
		return true;
	if (!request->reply_name)
		request->reply_name = pipe_info_format_reply_name(&request->source.info, "stdout");
	if (!sink->reply)
		sink->reply = sim_transfer_start(
			sink->host, (struct sim_transfer_config){ request->reply_name, REPLY_SIZE,
								  .expected_count = 1,
								  .destination_id = sink->origin_id,
								  .request = request });
	return sink->reply->is_done;
}

static void handle_sink_result(struct sim_sink *sim)
{
	struct host_sink *sink = CONTAINER_OF(sim, struct host_sink, sim);
	struct sim_transfer *transfer = sink->transfer;

	if (sim->state != SIM_SINK_IDLE)
		record_outcome(transfer, sink->host, sim);
	if (sim->state == SIM_SINK_COMPLETE && transfer->config.request)
		transfer->config.request->reply_count++;
	LIST_REMOVE(sink, entry);
	sim_sink_clear(sim);
	free(sink);
}

static void check_attributes(const struct sim_transfer *transfer, const struct attribute_list *list)
{
	struct attribute_list expected = transfer->source.info.attributes, actual = *list;

	attribute_list_relocate(&expected, (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){});
	attribute_list_relocate(&actual, (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){});
	attribute_list_remove(&actual, ATTRIBUTE_SEEKABLE);
	/* A continuation has no manifest reference, unless its receiver has appended it again. */
	if (transfer->sender->resume_timeout_ns > 0) {
		struct manifest_reference reference;

		if (attribute_list_get_manifest_reference(list, &reference))
			assert_memory_equal(&reference, &transfer->config.manifest,
					    sizeof(reference));
		attribute_list_remove(&actual, ATTRIBUTE_MANIFEST_REFERENCE);
		attribute_list_remove(&expected, ATTRIBUTE_MANIFEST_REFERENCE);
	}
	assert_int_equal(actual.size, expected.size);
	assert_memory_equal(actual.entries, expected.entries, expected.size);
}

/* Even an offer that is declined must not reach, or come from, a node without the right. */
static void check_rights(const struct sim_transfer *transfer, const struct host *receiver,
			 const struct pipe_info *info)
{
	const struct host *sender = transfer->sender;

	if (sender->principal)
		assert_string_equal(info->origin.name, sender->principal->name);
	if (transfer->config.request) {
		assert_true(!receiver->principal || receiver == transfer->config.request->sender);
		return;
	}
	assert_true(principal_has_right(sender->principal, RIGHT_SEND, info->name));
	assert_true(principal_has_right(receiver->principal, RIGHT_RECEIVE, info->name));
}

/*
 * A process that joins a pipe again must not get any message twice. A live pipe continues under a
 * new UUID after a restart of its relay, and the two parts can arrive in either order.
 */
static void forbid_repeated_messages(struct sim_sink *sink, struct sim_outcome *outcome)
{
	const struct pipe_info *info = sink->pipe->info;

	if (!pipe_info_is_live(info) || id_is_equal(&info->uuid, &outcome->pipe_uuid))
		sink->next_index = outcome->next_message_index;
	if (pipe_info_is_live(info) && !outcome->has_message)
		outcome->has_message =
			memory_allocate_zeroed(sink->payload->message_count + 1, sizeof(bool));
	sink->has_message = outcome->has_message;
	outcome->pipe_uuid = info->uuid;
}

static void accept_pipe(struct port *port, struct pipe *pipe)
{
	struct host *host = CONTAINER_OF(port, struct host, subscriptions.port);
	uint32_t index;

	memcpy(&index, pipe->info->uuid.bytes, sizeof(index));
	struct sim_transfer *transfer = sim_transfer_set_from_host(host)->items[index];
	struct host_sink *sink = NEW(struct host_sink);

	check_attributes(transfer, &pipe->info->attributes);
	check_rights(transfer, host, pipe->info);
	*sink = (struct host_sink){ .sim = { &host->deliveries, &transfer->source.payload,
					     &host->sink_config, host->network->random,
					     .poll_replies = poll_replies,
					     .handle_result = handle_sink_result },
				    .host = host,
				    .origin_id = pipe->info->origin.id,
				    .transfer = transfer };
	if (!subscription_set_admit_pipe(&host->subscriptions, pipe, sink->sim.counters)) {
		free(sink);
		return;
	}
	if (pipe_accepts_kept_report(pipe) && transfer->config.is_rewindable) {
		sink->sim.kept_data = transfer->source.payload.data.data;
		sink->sim.kept_size =
			transfer->config.has_kept_size
				? transfer->config.kept_size
				: random_get_below(host->network->random, 2 * pipe->info->size + 1);
		sink->sim.hash_interval_ns = random_get_size(host->network->random, SECOND);
	}
	LIST_INSERT_HEAD(&host->sinks, sink, entry);
	sim_sink_accept_pipe(&sink->sim, pipe);
	forbid_repeated_messages(&sink->sim, sim_transfer_get_outcome(transfer, host));
}

void sim_transfer_set_init(struct sim_transfer_set *transfers, struct random *random)
{
	*transfers = (struct sim_transfer_set){};
	sim_network_init(&transfers->network, random);
	transfers->network.accept_pipe = accept_pipe;
	transfers->network.check_successful_exit = check_successful_exit;
}

void sim_transfer_set_wait_all(struct sim_transfer_set *transfers, uint64_t timeout_ns)
{
	sim_network_run_until_zero(&transfers->network, timeout_ns, &transfers->pending_count);
	for (size_t i = 0; i < transfers->count; i++)
		if (!transfers->items[i]->is_done)
			fail_msg("%s of %s has not ended", transfers->items[i]->config.name,
				 transfers->items[i]->sender->engine.node.name);
}

void sim_transfer_set_check_and_clear(struct sim_transfer_set *transfers)
{
	for (size_t i = 0; i < transfers->count; i++)
		check_transfer(transfers->items[i]);
	sim_network_clear(&transfers->network);
	assert_int_equal(transfers->pending_count, 0);
	for (size_t i = 0; i < transfers->count; i++) {
		sim_source_clear(&transfers->items[i]->source);
		for (size_t j = 0; j < transfers->items[i]->outcome_count; j++)
			free(transfers->items[i]->outcomes[j].has_message);
		free(transfers->items[i]->outcomes);
		free(transfers->items[i]->reply_name);
		free(transfers->items[i]);
	}
	free(transfers->items);
}
