#include "pipe/switch.h"

#include "base/memory.h"

struct pending_pipe {
	TAILQ_ENTRY(pending_pipe) entry;
	struct task task;
	struct pipe_switch *pipe_switch;
	struct port *ingress; /* nullptr once that port is detached */
	struct pipe *pipe;
};

void switch_init(struct pipe_switch *pipe_switch, struct scheduler *scheduler)
{
	*pipe_switch = (struct pipe_switch){ .scheduler = scheduler };
	TAILQ_INIT(&pipe_switch->ports);
	TAILQ_INIT(&pipe_switch->pending_pipes);
}

static struct pipe *dequeue_pending_pipe(struct pipe_switch *pipe_switch,
					 struct pending_pipe *pending)
{
	struct pipe *pipe = pending->pipe;

	pipe_attach_consumer(pipe, nullptr);
	TAILQ_REMOVE(&pipe_switch->pending_pipes, pending, entry);
	task_cancel(&pending->task);
	free(pending);
	return pipe;
}

/* An aborted pipe stays pending until its producer detaches, so a receiver can see the failure. */
static void run_pending_pipe_task(struct task *task)
{
	struct pending_pipe *pending = CONTAINER_OF(task, struct pending_pipe, task);

	if (pending->pipe->is_producer_detached && pending->pipe->state == PIPE_ABORTED)
		pipe_detach_consumer(dequeue_pending_pipe(pending->pipe_switch, pending));
}

void switch_close(struct pipe_switch *pipe_switch, const char *reason)
{
	struct pending_pipe *pending, *next;

	if (!pipe_switch->close_reason)
		pipe_switch->close_reason = text_copy(reason);
	TAILQ_FOREACH_SAFE (pending, &pipe_switch->pending_pipes, entry, next)
		pipe_reject(dequeue_pending_pipe(pipe_switch, pending), "%s", reason);
}

void switch_clear(struct pipe_switch *pipe_switch)
{
	switch_close(pipe_switch, "program is exiting");
	free(pipe_switch->close_reason);
	pipe_switch->close_reason = nullptr;
}

static bool can_forward(const struct port *ingress, struct port *egress,
			const struct pipe_info *info)
{
	if (egress == ingress || (ingress && ingress->is_endpoint && egress->is_endpoint))
		return false;
	return egress->can_accept && egress->can_accept(egress, info);
}

static void deliver_pipe(struct port *egress, struct pipe *pipe)
{
	struct pipe_interceptor *interceptor = egress->owner->interceptor;

	manifest_table_publish(egress, pipe);
	if (!interceptor || !interceptor->intercept(interceptor, egress, pipe))
		egress->accept(egress, pipe);
}

void switch_attach_port(struct pipe_switch *pipe_switch, struct port *port)
{
	struct pending_pipe *pending, *next;

	port->owner = pipe_switch;
	TAILQ_INSERT_TAIL(&pipe_switch->ports, port, entry);
	TAILQ_FOREACH_SAFE (pending, &pipe_switch->pending_pipes, entry, next)
		if (can_forward(pending->ingress, port, pending->pipe->info))
			deliver_pipe(port, dequeue_pending_pipe(pipe_switch, pending));
}

void switch_detach_port(struct port *port)
{
	struct pending_pipe *pending;

	if (!port->owner)
		return;
	TAILQ_FOREACH (pending, &port->owner->pending_pipes, entry)
		if (pending->ingress == port)
			pending->ingress = nullptr;
	if (port->owner->manifests)
		manifest_table_detach_port(port->owner->manifests, port);
	TAILQ_REMOVE(&port->owner->ports, port, entry);
	port->owner = nullptr;
}

static struct port *find_egress_port(struct port *ingress, const struct pipe_info *info)
{
	struct port *port;

	TAILQ_FOREACH (port, &ingress->owner->ports, entry)
		if (can_forward(ingress, port, info))
			return port;
	return nullptr;
}

void switch_enable_dedup(struct port *port, struct dedup_cache *dedup_cache)
{
	port->dedup_cache = dedup_cache;
}

static bool is_duplicate(struct port *ingress, const struct pipe_info *info)
{
	return ingress->dedup_cache && dedup_cache_is_duplicate(ingress->dedup_cache, info);
}

static bool is_upstream_manifest(const struct port *ingress, const struct pipe_info *info)
{
	return ingress->owner->manifests && ingress->manifest_mode == MANIFESTS_EXCHANGED &&
	       pipe_info_is_manifest(info);
}

bool switch_can_route(struct port *ingress, const struct pipe_info *info)
{
	if (is_upstream_manifest(ingress, info))
		return manifest_table_can_accept_upstream(ingress->owner->manifests, info);
	return !is_duplicate(ingress, info) && find_egress_port(ingress, info) != nullptr;
}

void switch_offer_pipe(struct port *ingress, struct pipe *pipe)
{
	struct pipe_switch *pipe_switch = ingress->owner;
	struct manifest_table *manifests = pipe_switch->manifests;

	if (is_upstream_manifest(ingress, pipe->info)) {
		manifest_table_accept_upstream(manifests, ingress, pipe);
		return;
	}
	if (is_duplicate(ingress, pipe->info)) {
		pipe_decline(pipe, "duplicate pipe UUID");
		return;
	}
	const char *reason =
		manifests ? manifest_table_acquire_pipe(manifests, ingress, pipe) : nullptr;

	if (reason) {
		pipe_reject(pipe, "%s", reason);
		return;
	}
	if (ingress->dedup_cache)
		dedup_cache_add_pipe(ingress->dedup_cache, pipe);
	struct port *egress = find_egress_port(ingress, pipe->info);

	if (egress) {
		deliver_pipe(egress, pipe);
	} else if (pipe_switch->close_reason) {
		pipe_reject(pipe, "%s", pipe_switch->close_reason);
	} else {
		struct pending_pipe *pending = NEW(struct pending_pipe);

		*pending = (struct pending_pipe){ .pipe_switch = pipe_switch,
						  .ingress = ingress,
						  .pipe = pipe };
		task_init(&pending->task, pipe_switch->scheduler, run_pending_pipe_task);
		TAILQ_INSERT_TAIL(&pipe_switch->pending_pipes, pending, entry);
		pipe_attach_consumer(pipe, &pending->task);
	}
}
