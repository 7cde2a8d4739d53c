#include "support/sim_connection.h"

#include <string.h>

#include "base/memory.h"
#include "base/units.h"

constexpr size_t MAX_WRITE_SIZE = 64 * KIB;

/* An empty packet is the end of the stream. */
struct sim_packet {
	STAILQ_ENTRY(sim_packet) entry;
	uint64_t arrival_ns;
	struct slice bytes;
};

static bool is_disconnected(const struct sim_connection *sim)
{
	return sim->transmitted_bytes >= sim->config.disconnect_after_bytes;
}

static struct sim_connection_end *get_peer_end(struct sim_connection_end *end)
{
	return end == end->sim->ends ? end + 1 : end - 1;
}

static void wake_end_at(struct sim_connection_end *end, uint64_t deadline_ns)
{
	struct sim_process *process = end->sim->config.processes[end - end->sim->ends];

	if (process)
		sim_process_wake_task_at(process, &end->task, deadline_ns);
	else if (task_poll_deadline(&end->task, deadline_ns))
		task_wake(&end->task);
}

static void enqueue_packet(struct sim_connection_end *to, struct slice bytes)
{
	const struct sim_connection *sim = to->sim;

	if (!to->connection) {
		slice_release(&bytes);
		return;
	}
	struct sim_packet *packet = NEW(struct sim_packet);

	to->busy_until_ns = MAX(to->busy_until_ns, sim->scheduler->now_ns);
	if (sim->config.rate > 0)
		to->busy_until_ns += bytes.size * SECOND / sim->config.rate;
	packet->arrival_ns = to->busy_until_ns + sim->config.delay_ns;
	packet->bytes = bytes;
	to->unread_bytes += bytes.size;
	STAILQ_INSERT_TAIL(&to->receive_queue, packet, entry);
	wake_end_at(to, packet->arrival_ns);
}

static bool has_window_space(const struct sim_connection_end *to)
{
	return to->sim->config.window_bytes == 0 || to->unread_bytes < to->sim->config.window_bytes;
}

static void drop_first_packet(struct sim_connection_end *end)
{
	struct sim_packet *packet = STAILQ_FIRST(&end->receive_queue);

	if (!has_window_space(end) && get_peer_end(end)->connection)
		wake_end_at(get_peer_end(end), 0);
	STAILQ_REMOVE_HEAD(&end->receive_queue, entry);
	end->unread_bytes -= packet->bytes.size;
	slice_release(&packet->bytes);
	free(packet);
}

static void drop_all_packets(struct sim_connection_end *end)
{
	while (!STAILQ_EMPTY(&end->receive_queue))
		drop_first_packet(end);
}

static void signal_disconnect(struct sim_connection *sim)
{
	for (size_t i = 0; i < COUNT_OF(sim->ends); i++) {
		if (sim->config.disconnect_mode == DISCONNECT_RESET_WITH_LOSS)
			drop_all_packets(&sim->ends[i]);
		if (sim->config.disconnect_mode != DISCONNECT_BLACKHOLE)
			enqueue_packet(&sim->ends[i], (struct slice){});
	}
}

void sim_connection_disconnect(struct sim_connection *sim)
{
	if (is_disconnected(sim))
		return;
	sim->config.disconnect_after_bytes = sim->transmitted_bytes;
	signal_disconnect(sim);
}

void sim_connection_set_partitioned(struct sim_connection *sim, bool is_partitioned)
{
	sim->is_partitioned = is_partitioned;
	for (size_t i = 0; i < COUNT_OF(sim->ends); i++)
		if (sim->ends[i].connection)
			wake_end_at(&sim->ends[i], 0);
}

static struct slice copy_next_write(struct sim_connection *sim, const struct connection *from)
{
	bool is_full_write = random_get_bool(sim->random, sim->config.full_write_probability);
	size_t max_size =
		is_full_write ? MAX_WRITE_SIZE : random_get_size(sim->random, MAX_WRITE_SIZE);
	size_t size = MIN(MIN(max_size, from->output.size),
			  sim->config.disconnect_after_bytes - sim->transmitted_bytes);
	struct slice bytes = slice_allocate(size);
	struct iovec iovec;

	for (size_t offset = 0; offset < size; offset += iovec.iov_len) {
		byte_queue_get_iovecs(&from->output, offset, size - offset, &iovec, 1);
		memcpy(bytes.data + offset, iovec.iov_base, iovec.iov_len);
	}
	return bytes;
}

static void transmit_output(struct sim_connection *sim, struct connection *from,
			    struct sim_connection_end *to)
{
	while (from->output.size > 0 && !is_disconnected(sim) && has_window_space(to)) {
		connection_flush_batch(from);
		struct slice bytes = copy_next_write(sim, from);

		if (random_get_bool(sim->random, sim->config.corruption_probability)) {
			uint8_t mask = (uint8_t)random_get_between(sim->random, 1, UINT8_MAX);

			bytes.data[random_get_below(sim->random, bytes.size)] ^= mask;
			sim->corrupted_write_count++;
		}
		connection_consume_output(from, bytes.size);
		sim->transmitted_bytes += bytes.size;
		enqueue_packet(to, bytes);
		if (is_disconnected(sim))
			signal_disconnect(sim);
	}
}

/* One packet for each run: connection_io also lets the link scan its input between two reads. */
static void receive_packet(struct sim_connection_end *end)
{
	const struct sim_packet *packet = STAILQ_FIRST(&end->receive_queue);

	if (!packet || end->sim->is_partitioned || end->connection->is_paused)
		return;
	if (packet->arrival_ns <= end->sim->scheduler->now_ns) {
		scanner_append_bytes(&end->connection->scanner, packet->bytes.data,
				     packet->bytes.size);
		end->received_bytes += packet->bytes.size;
		if (packet->bytes.size > 0)
			connection_commit_input(end->connection, 0);
		else
			connection_set_eof(end->connection, "peer closed the connection");
		drop_first_packet(end);
	}
	if (!STAILQ_EMPTY(&end->receive_queue))
		wake_end_at(end, STAILQ_FIRST(&end->receive_queue)->arrival_ns);
}

static void detach_end(struct sim_connection_end *end)
{
	connection_detach_io(end->connection);
	end->connection = nullptr;
	drop_all_packets(end);
	task_cancel(&end->task);
}

static void run_end_task(struct task *task)
{
	struct sim_connection_end *end = CONTAINER_OF(task, struct sim_connection_end, task);
	struct sim_connection *sim = end->sim;
	struct connection *connection = end->connection;

	if (connection->state == CONNECTION_WAIT_IO && !connection->is_owner_detached)
		connection_continue_handshake(connection);
	if (!connection->is_owner_detached || connection->error != CONNECTION_LOST)
		transmit_output(sim, connection, get_peer_end(end));
	if (!connection->is_owner_detached) {
		receive_packet(end);
	} else if (is_disconnected(sim)) {
		detach_end(end);
	} else if (connection->output.size == 0 || connection->error == CONNECTION_LOST) {
		detach_end(end);
		enqueue_packet(get_peer_end(end), (struct slice){});
	}
}

struct sim_connection *sim_connection_create(struct scheduler *scheduler, struct random *random,
					     const struct sim_connection_config *config)
{
	struct sim_connection *sim = NEW(struct sim_connection);

	*sim = (struct sim_connection){ .config = *config,
					.scheduler = scheduler,
					.random = random };
	for (size_t i = 0; i < COUNT_OF(sim->ends); i++) {
		struct sim_connection_end *end = &sim->ends[i];

		end->sim = sim;
		task_init(&end->task,
			  config->processes[i] ? &config->processes[i]->scheduler : scheduler,
			  run_end_task);
		STAILQ_INIT(&end->receive_queue);
		sim->config.ends[i].tag = (uint32_t)random_get_u64(random);
		end->connection = connection_create(&sim->config.ends[i], &end->task);
	}
	if (is_disconnected(sim))
		signal_disconnect(sim);
	return sim;
}

void sim_connection_destroy(struct sim_connection *sim)
{
	for (size_t i = 0; i < COUNT_OF(sim->ends); i++)
		if (sim->ends[i].connection)
			detach_end(&sim->ends[i]);
	free(sim);
}
