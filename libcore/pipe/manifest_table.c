#include "pipe/manifest_table.h"

#include "base/memory.h"
#include "base/tree.h"
#include "base/units.h"

/*
 * A group repeats an offer every 200 ms, and a link sends a manifest before its pipes. So a
 * manifest that is absent this long after the last of its pipes is lost.
 */
constexpr uint64_t UPSTREAM_TIMEOUT_NS = 2 * SECOND;

/*
 * CLOSED records matter only to a receiver that has missed a pipe, so they are batched. The
 * interval grows with the manifest's age, which keeps the number of retained segments logarithmic.
 */
constexpr uint64_t MIN_FLUSH_INTERVAL_NS = 250 * MILLISECOND;
constexpr uint64_t AGE_PER_FLUSH_INTERVAL = 16;

enum upstream_state {
	UPSTREAM_PENDING, /* a listed pipe has arrived before the manifest pipe */
	UPSTREAM_PIPE,
	UPSTREAM_PORT, /* the manifest originates here, from the pipes of one port */
	UPSTREAM_ENDED,
};

/* A manifest on one downstream hop. */
struct publication {
	RB_ENTRY(publication) port_entry;
	TAILQ_ENTRY(publication) node_entry;
	struct task task;
	struct manifest_node *node;
	struct port *port;
	struct pipe *pipe;    /* nullptr before it is opened, and after its consumer detaches */
	size_t segment_index; /* the next one to write */
	bool is_opened;
};

struct manifest_node {
	RB_ENTRY(manifest_node) tree_entry;
	struct task task;
	struct pipe_hook hook; /* shared by the pipes that the manifest lists */
	struct manifest_table *table;
	uint64_t id;
	struct node origin;
	struct manifest manifest;
	size_t size; /* the node's contribution to `table->size` */

	enum upstream_state upstream_state;
	struct pipe *upstream_pipe;
	struct port *upstream_port;
	struct principal *upstream_principal; /* of `upstream_pipe`, or nullptr */
	struct slice partial_record;
	uint64_t upstream_deadline_ns;

	TAILQ_HEAD(, publication) publications;
	uint64_t created_ns;
	uint64_t flush_deadline_ns;
	bool is_pending;
	bool is_reported;
};

/* Subscribers know a manifest's id, so with that alone they could add pipes to it. */
static int compare_nodes(const struct manifest_node *a, const struct manifest_node *b)
{
	return a->id != b->id ? COMPARE(a->id, b->id) : id_compare(&a->origin.id, &b->origin.id);
}

static int compare_publications(const struct publication *a, const struct publication *b)
{
	return compare_nodes(a->node, b->node);
}

TREE_GENERATE(manifest_node_tree, manifest_node, tree_entry, compare_nodes)
TREE_GENERATE(publication_tree, publication, port_entry, compare_publications)

static void destroy_publication(struct publication *publication)
{
	if (publication->pipe)
		pipe_detach_producer(publication->pipe);
	RB_REMOVE(publication_tree, &publication->port->publications, publication);
	TAILQ_REMOVE(&publication->node->publications, publication, node_entry);
	task_cancel(&publication->task);
	free(publication);
}

static void run_publication_task(struct task *task)
{
	struct publication *publication = CONTAINER_OF(task, struct publication, task);
	struct pipe *pipe = publication->pipe;
	bool has_failed = false;

	for (; pipe_peek_response(pipe); pipe_pop_response(pipe))
		has_failed |= pipe_peek_response(pipe)->kind == RESPONSE_FAILED;
	if (has_failed) {
		/* The peer was restarted: the next listed pipe publishes the manifest again. */
		destroy_publication(publication);
	} else if (pipe->is_consumer_detached) {
		pipe_detach_producer(pipe);
		publication->pipe = nullptr;
	}
}

static void open_publication(struct publication *publication)
{
	const struct manifest_node *node = publication->node;
	struct manifest_reference reference = { node->id, 0, node->manifest.pipe_count };
	struct pipe_info info = { .name = MANIFEST_PIPE_NAME,
				  .origin = node->origin,
				  .size = SIZE_UNKNOWN,
				  .attributes.entries = (uint8_t[ATTRIBUTE_LIST_MAX_SIZE]){} };

	/* No node has this id, so the members of a group that run version 0.1.0 skip the pipe. */
	memset(info.destination_id.bytes, UINT8_MAX, ID_SIZE);
	attribute_list_add_manifest_reference(&info.attributes, &reference);
	publication->is_opened = true;
	publication->pipe = pipe_create(&info, &publication->task, nullptr);
	pipe_start(publication->pipe);
	publication->port->accept(publication->port, publication->pipe);
}

/* Returns `record`, without its name if `principal` lacks `right` to that. */
static struct manifest_record redact_record(struct manifest_record record,
					    const struct principal *principal,
					    enum pipe_right right)
{
	bool has_name =
		record.type == MANIFEST_RECORD_NAME || record.type == MANIFEST_RECORD_ADDRESSEE;

	return has_name && !principal_has_right(principal, right, record.text)
		       ? (struct manifest_record){ MANIFEST_RECORD_NAME, record.index, "" }
		       : record;
}

/* Returns what `principal` may see of `segment`, for the caller to release. */
static struct slice redact_segment(const struct slice *segment, const struct principal *principal)
{
	if (!principal_is_restricted(principal))
		return slice_share(segment, 0, segment->size);
	uint8_t buffer[MANIFEST_SEGMENT_CAPACITY];
	struct writer writer = writer_create(buffer, sizeof(buffer));
	struct reader reader = reader_create(segment->data, segment->size);
	char text[MAX_REASON_LENGTH + 1];
	struct manifest_record record;

	while (manifest_decode_record(&reader, &record, text) == DECODE_OK) {
		record = redact_record(record, principal, RIGHT_RECEIVE);
		manifest_encode_record(&writer, &record);
	}
	return writer.size == segment->size ? slice_share(segment, 0, segment->size)
					    : slice_copy(writer.data, writer.size);
}

static void update_publication(struct publication *publication)
{
	const struct manifest *manifest = &publication->node->manifest;
	const struct principal *principal = publication->port->principal;

	/* Otherwise a ring of relays could offer this copy back as the upstream. */
	if (publication->node->upstream_state == UPSTREAM_PENDING)
		return;
	if (!publication->is_opened)
		open_publication(publication);
	while (publication->pipe && publication->segment_index < manifest->segment_count) {
		const struct slice *segment = &manifest->segments[publication->segment_index++];

		pipe_write_chunk(publication->pipe,
				 (struct chunk){ .slice = redact_segment(segment, principal) });
	}
}

static void flush_publications(struct manifest_node *node)
{
	struct publication *publication;

	node->flush_deadline_ns = NEVER;
	manifest_flush_records(&node->manifest);
	TAILQ_FOREACH (publication, &node->publications, node_entry)
		update_publication(publication);
}

/* Returns false, and reserves nothing, if `size` does not fit in `table`. */
static bool reserve_size(struct manifest_table *table, size_t size)
{
	if (size > MANIFEST_TABLE_MAX_SIZE - table->size)
		return false;
	table->size += size;
	return true;
}

static void add_name(struct manifest_node *node, struct manifest_record record)
{
	struct manifest_table *table = node->table;
	struct manifest_subscriber *subscriber = table->subscriber;
	size_t size = MANIFEST_RECORD_HEADER_SIZE + strlen(record.text);
	struct id destination_id = {};

	if (node->manifest.entries[record.index].is_named || !reserve_size(table, size))
		return;
	node->size += size;
	if ((table->is_relay || record.type == MANIFEST_RECORD_ADDRESSEE) &&
	    id_parse(record.text, &destination_id))
		record.type = MANIFEST_RECORD_ADDRESSEE;
	manifest_add_name(
		&node->manifest, &record,
		subscriber && record.text[0] &&
			subscriber->is_subscribed(subscriber, record.text, &destination_id));
	node->flush_deadline_ns = 0;
}

/* Records that no more pipes can arrive. `reason` is nullptr unless that is a failure. */
static void end_upstream(struct manifest_node *node, const char *reason)
{
	if (node->upstream_state == UPSTREAM_ENDED)
		return;
	if (reason)
		manifest_set_error(&node->manifest, reason);
	if (node->upstream_pipe)
		pipe_detach_consumer(node->upstream_pipe);
	node->upstream_state = UPSTREAM_ENDED;
	node->upstream_pipe = nullptr;
	node->upstream_port = nullptr;
	slice_release(&node->partial_record);
	for (uint32_t i = 0; i < node->manifest.pipe_count; i++)
		manifest_mark_closed_upstream(&node->manifest, i);
	task_wake(&node->task);
}

static void apply_record(struct manifest_node *node, const struct manifest_record *record)
{
	switch (record->type) {
	case MANIFEST_RECORD_NAME:
	case MANIFEST_RECORD_ADDRESSEE:
		add_name(node, redact_record(*record, node->upstream_principal, RIGHT_SEND));
		break;
	case MANIFEST_RECORD_CLOSED:
		manifest_mark_closed_upstream(&node->manifest, record->index);
		break;
	case MANIFEST_RECORD_ERROR:
		manifest_set_error(&node->manifest, record->text);
		break;
	}
}

/* Takes ownership of `bytes`. Returns false if they contain an invalid record. */
static bool apply_bytes(struct manifest_node *node, struct slice bytes)
{
	struct slice *input = &node->partial_record;
	char text[MAX_REASON_LENGTH + 1];
	struct manifest_record record;

	slice_append(input, bytes, 0);
	struct reader reader = reader_create(input->data, input->size);

	while (manifest_decode_record(&reader, &record, text) == DECODE_OK &&
	       record.index < node->manifest.pipe_count) {
		apply_record(node, &record);
		slice_advance(input, input->size - reader.remaining_bytes);
	}
	slice_compact(input);
	return reader_get_result(&reader) == DECODE_INCOMPLETE;
}

static void read_upstream(struct manifest_node *node)
{
	struct pipe *pipe = node->upstream_pipe;
	struct chunk chunk;

	while (pipe_pop_chunk(pipe, EXTENT_UNLIMITED, &chunk)) {
		pipe_mark_consumed(pipe, pipe->dequeued);
		if (!apply_bytes(node, chunk.slice)) {
			end_upstream(node, "the manifest has an invalid record");
			return;
		}
	}
	if (pipe->state != PIPE_OPEN)
		end_upstream(node, pipe->reason);
}

static void report_result(struct manifest_node *node)
{
	struct manifest_subscriber *subscriber = node->table->subscriber;

	if (node->is_reported || node->manifest.received_count == 0 || !subscriber)
		return;
	node->is_reported = true;
	flush_publications(node);
	subscriber->handle_result(subscriber, &node->origin, &node->manifest);
}

static void update_pending(struct manifest_node *node)
{
	struct manifest_table *table = node->table;
	bool is_pending = node->manifest.reference_count > 0 ||
			  (node->manifest.received_count > 0 && !node->is_reported);

	if (is_pending == node->is_pending)
		return;
	node->is_pending = is_pending;
	if (is_pending)
		table->pending_count++;
	else if (--table->pending_count == 0)
		task_wake(table->owner);
}

static void destroy_node(struct manifest_node *node)
{
	struct publication *publication, *next;

	if (node->upstream_pipe)
		pipe_detach_consumer(node->upstream_pipe);
	/* Even after an error the pipe ends normally, since an abort would discard unsent names. */
	flush_publications(node);
	TAILQ_FOREACH_SAFE (publication, &node->publications, node_entry, next) {
		if (publication->pipe)
			pipe_end(publication->pipe, STATUS_NONE);
		destroy_publication(publication);
	}
	RB_REMOVE(manifest_node_tree, &node->table->nodes, node);
	node->table->size -= node->size;
	task_cancel(&node->task);
	manifest_clear(&node->manifest);
	slice_release(&node->partial_record);
	principal_release(node->upstream_principal);
	free((char *)node->origin.name);
	free(node);
}

static void poll_flush_deadline(struct manifest_node *node)
{
	uint64_t now_ns = task_get_time(&node->task);

	if (node->flush_deadline_ns == NEVER && node->manifest.unflushed.size > 0)
		node->flush_deadline_ns =
			now_ns + MAX(MIN_FLUSH_INTERVAL_NS,
				     (now_ns - node->created_ns) / AGE_PER_FLUSH_INTERVAL);
	if (task_poll_deadline(&node->task, node->flush_deadline_ns))
		flush_publications(node);
}

static void run_node_task(struct task *task)
{
	struct manifest_node *node = CONTAINER_OF(task, struct manifest_node, task);
	const struct manifest *manifest = &node->manifest;

	if (node->upstream_state == UPSTREAM_PIPE)
		read_upstream(node);
	if (node->upstream_state == UPSTREAM_PENDING && manifest->reference_count == 0 &&
	    task_poll_deadline(task, node->upstream_deadline_ns))
		end_upstream(node, "the sender's manifest did not arrive");
	if (manifest->resolved_count == manifest->pipe_count)
		report_result(node);
	update_pending(node);
	if (manifest->closed_count == manifest->pipe_count && manifest->reference_count == 0)
		destroy_node(node);
	else
		poll_flush_deadline(node);
}

static struct manifest_node *find_node(struct manifest_table *table, uint64_t id,
				       const struct node *origin)
{
	struct manifest_node key = { .id = id, .origin = *origin };

	return RB_FIND(manifest_node_tree, &table->nodes, &key);
}

/* Returns nullptr if the table is full. */
static struct manifest_node *create_node(struct manifest_table *table,
					 const struct manifest_reference *reference,
					 const struct node *origin)
{
	/* Each pipe has an entry, and at most one CLOSED record. Names are added as they arrive. */
	size_t size = sizeof(struct manifest_node) + MANIFEST_SEGMENT_CAPACITY +
		      reference->pipe_count *
			      (sizeof(struct manifest_entry) + MANIFEST_RECORD_HEADER_SIZE);

	if (!reserve_size(table, size))
		return nullptr;
	struct manifest_node *node = NEW(struct manifest_node);

	*node = (struct manifest_node){ .hook.release = manifest_table_release_pipe,
					.table = table,
					.id = reference->id,
					.origin = { origin->id, text_copy(origin->name) },
					.size = size,
					.created_ns = table->scheduler->now_ns };
	manifest_init(&node->manifest, reference->pipe_count);
	TAILQ_INIT(&node->publications);
	task_init(&node->task, table->scheduler, run_node_task);
	task_wake(&node->task);
	RB_INSERT(manifest_node_tree, &table->nodes, node);
	return node;
}

/* Finds or creates `*node` for `reference`. Returns nullptr, or a reason to reject the pipe. */
static const char *find_or_create_node(struct manifest_table *table, struct port *ingress,
				       const struct manifest_reference *reference,
				       const struct node *origin, struct manifest_node **node)
{
	if (table->close_reason)
		return table->close_reason;
	*node = find_node(table, reference->id, origin);
	if (!*node)
		*node = create_node(table, reference, origin);
	if (!*node)
		return "too many concurrent senders: manifests exceed the limit of 128M";
	if ((*node)->manifest.pipe_count != reference->pipe_count)
		return "pipe count differs from the sender's manifest";
	if (ingress->manifest_mode == MANIFESTS_ORIGINATED &&
	    (*node)->upstream_state == UPSTREAM_PENDING) {
		(*node)->upstream_state = UPSTREAM_PORT;
		(*node)->upstream_port = ingress;
	}
	return nullptr;
}

static void add_name_of_pipe(struct manifest_node *node, uint32_t index,
			     const struct pipe_info *info)
{
	enum manifest_record_type type =
		pipe_info_is_addressed(info) ? MANIFEST_RECORD_ADDRESSEE : MANIFEST_RECORD_NAME;

	add_name(node, (struct manifest_record){ type, index, info->name });
}

void manifest_table_init(struct manifest_table *table, struct scheduler *scheduler)
{
	*table = (struct manifest_table){ .scheduler = scheduler };
}

void manifest_table_clear(struct manifest_table *table)
{
	struct manifest_node *node, *next;

	RB_FOREACH_SAFE (node, manifest_node_tree, &table->nodes, next)
		destroy_node(node);
}

void manifest_table_close(struct manifest_table *table, const char *reason)
{
	struct manifest_node *node;

	if (table->close_reason)
		return;
	table->close_reason = reason;
	RB_FOREACH (node, manifest_node_tree, &table->nodes) {
		if (node->upstream_state == UPSTREAM_PIPE)
			read_upstream(node);
		end_upstream(node, reason);
		report_result(node);
	}
}

bool manifest_table_is_pending(const struct manifest_table *table)
{
	return table->pending_count > 0;
}

static struct manifest_node *find_node_of_pipe(struct manifest_table *table,
					       const struct pipe_info *info)
{
	struct manifest_reference reference;

	return attribute_list_get_manifest_reference(&info->attributes, &reference)
		       ? find_node(table, reference.id, &info->origin)
		       : nullptr;
}

bool manifest_table_has_received(struct manifest_table *table, const struct pipe_info *info)
{
	const struct manifest_node *node = find_node_of_pipe(table, info);

	return node && node->manifest.received_count > 0;
}

void manifest_table_declare_pipe(struct manifest_table *table, struct port *ingress,
				 const struct node *origin, const struct pipe_info *info)
{
	struct manifest_reference reference;
	struct manifest_node *node;

	/* After a failure, the pipe is rejected for the same reason when it is offered. */
	if (attribute_list_get_manifest_reference(&info->attributes, &reference) &&
	    !find_or_create_node(table, ingress, &reference, origin, &node))
		add_name_of_pipe(node, reference.index, info);
}

static struct manifest_node *get_bound_node(const struct pipe *pipe)
{
	return pipe->manifest_hook ? CONTAINER_OF(pipe->manifest_hook, struct manifest_node, hook)
				   : nullptr;
}

void manifest_table_mark_received(struct manifest_table *table, const struct pipe *pipe)
{
	struct manifest_node *node = get_bound_node(pipe);
	struct manifest_reference reference;

	if (table->subscriber && pipe->info->has_more_pipes &&
	    !attribute_list_get_manifest_reference(&pipe->info->attributes, &reference))
		table->subscriber->handle_unlisted_pipe(table->subscriber, &pipe->info->origin);
	if (!node)
		return;
	manifest_mark_received(&node->manifest, pipe->manifest_index);
	task_wake(&node->task);
}

void manifest_table_release_pipe(struct pipe *pipe)
{
	struct manifest_node *node = get_bound_node(pipe);

	if (!node)
		return;
	pipe->manifest_hook = nullptr;
	/* The upstream manifest may have ended normally, with this pipe still waiting to start. */
	if (node->table->subscriber && pipe->state == PIPE_ABORTED && !pipe->is_started)
		manifest_set_error(&node->manifest, pipe->reason);
	manifest_release_entry(&node->manifest, pipe->manifest_index);
	node->upstream_deadline_ns = task_get_time(&node->task) + UPSTREAM_TIMEOUT_NS;
	task_wake(&node->task);
}

bool manifest_table_can_accept_upstream(struct manifest_table *table, const struct pipe_info *info)
{
	const struct manifest_node *node = find_node_of_pipe(table, info);

	return !table->close_reason && (!node || node->upstream_state == UPSTREAM_PENDING);
}

void manifest_table_accept_upstream(struct manifest_table *table, struct port *ingress,
				    struct pipe *pipe)
{
	struct manifest_reference reference;
	struct manifest_node *node;

	if (!attribute_list_get_manifest_reference(&pipe->info->attributes, &reference) ||
	    find_or_create_node(table, ingress, &reference, &pipe->info->origin, &node) ||
	    node->upstream_state != UPSTREAM_PENDING) {
		pipe_detach_consumer(pipe);
		return;
	}
	node->upstream_state = UPSTREAM_PIPE;
	node->upstream_pipe = pipe;
	node->upstream_principal = principal_retain(ingress->principal);
	node->flush_deadline_ns = 0;
	pipe_attach_consumer(pipe, &node->task);
}

const char *manifest_table_acquire_pipe(struct manifest_table *table, struct port *ingress,
					struct pipe *pipe)
{
	struct manifest_reference reference;
	struct manifest_node *node;

	if (!attribute_list_get_manifest_reference(&pipe->info->attributes, &reference))
		return nullptr;
	if (ingress->manifest_mode == MANIFESTS_UNUSED) {
		/* A branch of a relay's pipe has the node of that pipe; a direct link has none. */
		node = find_node(table, reference.id, &pipe->info->origin);
		if (!node || node->manifest.pipe_count != reference.pipe_count)
			return nullptr;
	} else {
		const char *reason =
			find_or_create_node(table, ingress, &reference, &pipe->info->origin, &node);

		if (reason)
			return reason;
	}
	pipe->manifest_hook = &node->hook;
	pipe->manifest_index = reference.index;
	manifest_acquire_entry(&node->manifest, reference.index);
	add_name_of_pipe(node, reference.index, pipe->info);
	if (node->upstream_port == ingress)
		manifest_mark_closed_upstream(&node->manifest, reference.index);
	update_pending(node);
	task_wake(&node->task);
	return nullptr;
}

const char *manifest_table_rebind_pipe(struct manifest_table *table, struct pipe *pipe)
{
	/* The neighbour's port may be gone, and only its mode matters. */
	struct port ingress = { .manifest_mode = MANIFESTS_EXCHANGED };

	return manifest_table_acquire_pipe(table, &ingress, pipe);
}

void manifest_table_publish(struct port *egress, const struct pipe *pipe)
{
	struct manifest_node *node = get_bound_node(pipe);

	if (!node || egress->manifest_mode != MANIFESTS_EXCHANGED ||
	    !principal_has_right(egress->principal, RIGHT_RECEIVE, pipe->info->name) ||
	    RB_FIND(publication_tree, &egress->publications, &(struct publication){ .node = node }))
		return;
	struct publication *publication = NEW(struct publication);

	*publication = (struct publication){ .node = node, .port = egress };
	task_init(&publication->task, node->table->scheduler, run_publication_task);
	RB_INSERT(publication_tree, &egress->publications, publication);
	TAILQ_INSERT_TAIL(&node->publications, publication, node_entry);
	update_publication(publication);
}

void manifest_table_detach_port(struct manifest_table *table, struct port *port)
{
	struct publication *publication, *next;
	struct manifest_node *node;

	RB_FOREACH_SAFE (publication, publication_tree, &port->publications, next)
		destroy_publication(publication);
	if (port->manifest_mode != MANIFESTS_ORIGINATED)
		return;
	RB_FOREACH (node, manifest_node_tree, &table->nodes)
		if (node->upstream_port == port)
			end_upstream(node, "the sender's stream ended early");
}
