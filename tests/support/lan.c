#include "support/lan.h"

#include "base/memory.h"
#include "os/spool.h"

/* The events of one tick are handled as a batch, like the datagrams of one read of a socket. */
constexpr uint64_t TICK_NS = 100 * MICROSECOND;
constexpr uint64_t GIGABIT_BYTES_PER_SECOND = 125'000'000;
constexpr size_t TCP_SEGMENT_SIZE = 1448;
constexpr double TCP_INITIAL_WINDOW = 10;

struct lan_tcp_ack {
	STAILQ_ENTRY(lan_tcp_ack) entry;
	uint64_t arrival_ns;
	bool is_loss;
};

void lan_init(struct lan *lan, struct random *random)
{
	*lan = (struct lan){
		.random = random,
		.udp = { .scheduler = &lan->scheduler, .random = random },
		.group_config = group_get_default_config(),
		.path = { .rate = GIGABIT_BYTES_PER_SECOND, .max_queue_bytes = 4 * MIB },
		.latency_ns = TICK_NS,
	};
	scheduler_init(&lan->scheduler, HOUR);
	STAILQ_INIT(&lan->tcp_flow.acks);
}

struct lan_member *lan_add_member(struct lan *lan)
{
	struct lan_member *member = NEW(struct lan_member);
	struct sim_udp_socket *socket = sim_udp_create_socket(&lan->udp, &member->path, nullptr);

	*member = (struct lan_member){ .lan = lan,
				       .engine = { &lan->scheduler,
						   &lan->log,
						   { random_get_id(lan->random), "member" },
						   limits_get_defaults(),
						   .memory.max_bytes = 64 * MIB,
						   .rate_limiter.rate = lan->max_rate },
				       .deliveries = { &member->engine,
						       .spool = spool_create(nullptr, 0, GIB) },
				       .socket = socket,
				       .path = lan->path };
	socket->network.receive_buffer_bytes = 4 * MIB;
	socket->delay_ns = lan->latency_ns / 2;
	socket->memory = &member->engine.memory;
	engine_context_init(&member->engine);
	dedup_cache_init(&member->dedup_cache, &lan->scheduler, 0);
	member->group =
		group_create(&lan->group_config,
			     &(struct group_context){ .scheduler = &lan->scheduler,
						      .network = &socket->network,
						      .memory_budget = &member->engine.memory,
						      .rate_limiter = &member->engine.rate_limiter,
						      .log = &lan->log });
	switch_attach_port(&member->engine.pipe_switch, &member->source_port);
	switch_attach_port(&member->engine.pipe_switch, group_get_port(member->group));
	lan->members =
		memory_reallocate(lan->members, lan->member_count + 1, sizeof(struct lan_member *));
	return lan->members[lan->member_count++] = member;
}

void lan_stop_member(struct lan_member *member)
{
	if (member->group)
		group_destroy(member->group);
	member->group = nullptr;
}

void lan_clear(struct lan *lan)
{
	struct lan_tcp_ack *ack, *next;

	for (size_t i = 0; i < lan->member_count; i++) {
		lan->members[i]->socket->is_disconnected = true;
		lan_stop_member(lan->members[i]);
		switch_clear(&lan->members[i]->engine.pipe_switch);
		dedup_cache_clear(&lan->members[i]->dedup_cache);
		spool_destroy(lan->members[i]->deliveries.spool);
		free(lan->members[i]);
	}
	free(lan->members);
	sim_udp_clear(&lan->udp);
	task_cancel(&lan->tcp_flow.task);
	STAILQ_FOREACH_SAFE (ack, &lan->tcp_flow.acks, entry, next)
		free(ack);
}

static void send_tcp_segments(struct lan_tcp_flow *flow)
{
	for (; (double)(flow->sent_count - flow->acknowledged_count) < flow->congestion_window;
	     flow->sent_count++) {
		struct sim_udp_socket *socket = flow->receiver->socket;
		struct lan_tcp_ack *ack = NEW(struct lan_tcp_ack);

		/* A loss is detected when the next segment would have been acknowledged. */
		ack->is_loss = !sim_udp_enqueue_packet(socket, TCP_SEGMENT_SIZE);
		ack->arrival_ns = socket->busy_until_ns + 2 * flow->receiver->lan->latency_ns;
		STAILQ_INSERT_TAIL(&flow->acks, ack, entry);
	}
}

static void run_tcp_task(struct task *task)
{
	struct lan_tcp_flow *flow = CONTAINER_OF(task, struct lan_tcp_flow, task);

	while (flow->receiver) {
		send_tcp_segments(flow);
		struct lan_tcp_ack *ack = STAILQ_FIRST(&flow->acks);

		if (!task_poll_deadline(task, ack->arrival_ns))
			return;
		if (!ack->is_loss) {
			flow->delivered_bytes += TCP_SEGMENT_SIZE;
			flow->congestion_window += 1 / flow->congestion_window;
		} else if (flow->acknowledged_count >= flow->recovery_sequence) {
			flow->congestion_window = MAX(flow->congestion_window / 2, 2);
			flow->recovery_sequence = flow->sent_count;
		}
		flow->acknowledged_count++;
		STAILQ_REMOVE_HEAD(&flow->acks, entry);
		free(ack);
	}
}

void lan_start_tcp_flow(struct lan_member *receiver)
{
	struct lan_tcp_flow *flow = &receiver->lan->tcp_flow;

	flow->receiver = receiver;
	flow->congestion_window = TCP_INITIAL_WINDOW;
	task_init(&flow->task, &receiver->lan->scheduler, run_tcp_task);
	task_wake(&flow->task);
}

uint64_t lan_run_until(struct lan *lan, uint64_t timeout_ns, const bool *is_done)
{
	struct scheduler *scheduler = &lan->scheduler;
	uint64_t start_ns = scheduler->now_ns, end_ns = start_ns + timeout_ns;

	while (scheduler->now_ns < end_ns && !(is_done && *is_done)) {
		uint64_t next_ns = MIN(scheduler_get_deadline(scheduler), end_ns);

		scheduler_run_tasks(scheduler, MAX(scheduler->now_ns, roundup(next_ns, TICK_NS)));
	}
	return scheduler->now_ns - start_ns;
}
