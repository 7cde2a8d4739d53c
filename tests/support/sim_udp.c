#include "support/sim_udp.h"

#include <stdio.h>

#include "base/memory.h"
#include "base/units.h"

constexpr size_t FRAME_OVERHEAD_BYTES = 42; /* the Ethernet, IPv4 and UDP headers */
constexpr uint64_t MAX_BURST_LOSS_COUNT = 44;
constexpr uint64_t MAX_REORDER_LATENCIES = 20;
constexpr uint32_t DEFAULT_RECEIVE_BUFFER_BYTES = 208 << 10; /* as in Linux */

struct sim_datagram {
	TAILQ_ENTRY(sim_datagram) entry;
	const struct sim_udp_socket *source;
	uint64_t arrival_ns;
	struct slice bytes;
};

static struct sim_udp_socket *get_socket(struct network *network)
{
	return CONTAINER_OF(network, struct sim_udp_socket, network);
}

static void schedule_delivery(struct sim_udp_socket *socket, uint64_t arrival_ns)
{
	if (socket->process)
		sim_process_wake_task_at(socket->process, &socket->task, arrival_ns);
	else
		task_wake_at(&socket->task, arrival_ns);
}

static void remove_datagram(struct sim_udp_socket *socket, struct sim_datagram *datagram)
{
	TAILQ_REMOVE(&socket->receive_queue, datagram, entry);
	socket->queued_bytes -= datagram->bytes.size;
	slice_release(&datagram->bytes);
	free(datagram);
}

static void deliver_datagrams(struct task *task)
{
	struct sim_udp_socket *socket = CONTAINER_OF(task, struct sim_udp_socket, task);
	struct sim_datagram *datagram, *next;

	TAILQ_FOREACH_SAFE (datagram, &socket->receive_queue, entry, next) {
		if (datagram->arrival_ns > socket->udp->scheduler->now_ns) {
			schedule_delivery(socket, datagram->arrival_ns);
			return;
		}
		if (socket->network.group && !socket->is_disconnected)
			group_receive_datagram(socket->network.group, &datagram->source->address,
					       datagram->bytes.data, datagram->bytes.size);
		if (socket->memory)
			socket->peak_memory_bytes =
				MAX(socket->peak_memory_bytes, socket->memory->used_bytes);
		remove_datagram(socket, datagram);
	}
}

static void insert_datagram(struct sim_udp_socket *socket, struct sim_datagram *datagram)
{
	struct sim_datagram *previous = TAILQ_LAST(&socket->receive_queue, sim_datagram_queue);

	while (previous && previous->arrival_ns > datagram->arrival_ns)
		previous = TAILQ_PREV(previous, sim_datagram_queue, entry);
	if (previous) {
		TAILQ_INSERT_AFTER(&socket->receive_queue, previous, datagram, entry);
	} else {
		TAILQ_INSERT_HEAD(&socket->receive_queue, datagram, entry);
		schedule_delivery(socket, datagram->arrival_ns);
	}
	socket->queued_bytes += datagram->bytes.size;
}

bool sim_udp_enqueue_packet(struct sim_udp_socket *socket, size_t size)
{
	uint64_t now_ns = socket->udp->scheduler->now_ns, rate = socket->path->rate;
	uint64_t start_ns = MAX(socket->busy_until_ns, now_ns);

	if ((start_ns - now_ns) * rate / SECOND > socket->path->max_queue_bytes)
		return false;
	socket->busy_until_ns =
		start_ns + (rate > 0 ? (size + FRAME_OVERHEAD_BYTES) * SECOND / rate : 0);
	return true;
}

/* As random_get_bool(), but an impairment that is off costs no random number. */
static bool draw_event(struct random *random, double probability)
{
	return probability > 0 && random_get_bool(random, probability);
}

/* Returns false if the datagram is lost on the path to `socket`, or in its receive buffer. */
static bool traverse_path(struct sim_udp_socket *socket, size_t size)
{
	const struct sim_udp_path *path = socket->path;
	struct random *random = socket->udp->random;

	if (!sim_udp_enqueue_packet(socket, size)) {
		socket->overflow_count++;
		return false;
	}
	if (draw_event(random, path->burst_loss_probability))
		socket->remaining_burst_count =
			(unsigned)random_get_between(random, 1, MAX_BURST_LOSS_COUNT);
	if (socket->remaining_burst_count > 0) {
		socket->remaining_burst_count--;
		return false;
	}
	if (socket->process && socket->process->state != SIM_PROCESS_RUNNING &&
	    socket->queued_bytes > socket->network.receive_buffer_bytes)
		return false;
	return (path->max_datagram_size == 0 || size <= path->max_datagram_size) &&
	       !random_get_bool(random, path->loss_probability);
}

static unsigned get_partition(const struct sim_udp_socket *socket)
{
	return socket->partition ? *socket->partition : 0;
}

static void transmit_datagram(const struct sim_udp_socket *source,
			      struct sim_udp_socket *destination, const struct slice *bytes)
{
	const struct sim_udp_path *path = destination->path;
	struct random *random = source->udp->random;
	uint64_t latency_ns = source->delay_ns + destination->delay_ns;

	if (!destination->network.group || source->segment != destination->segment ||
	    get_partition(source) != get_partition(destination) ||
	    !traverse_path(destination, bytes->size))
		return;
	do {
		struct sim_datagram *datagram = NEW(struct sim_datagram);

		datagram->source = source;
		datagram->bytes = slice_share(bytes, 0, bytes->size);
		datagram->arrival_ns = destination->busy_until_ns + latency_ns +
				       random_get_between(random, 0, path->jitter_ns);
		if (draw_event(random, path->reorder_probability))
			datagram->arrival_ns +=
				random_get_size(random, MAX_REORDER_LATENCIES * latency_ns);
		insert_datagram(destination, datagram);
	} while (draw_event(random, path->duplicate_probability));
}

static void send_datagrams(struct network *network, const union udp_address *destination,
			   const uint8_t *data, size_t size, size_t segment_size)
{
	struct sim_udp_socket *source = get_socket(network);
	struct sim_udp *udp = source->udp;

	if (source->is_disconnected || source->is_send_blocked)
		return;
	for (size_t offset = 0; offset < size; offset += segment_size) {
		struct slice bytes = slice_copy(data + offset, MIN(segment_size, size - offset));

		source->sent_datagram_count++;
		if (udp->tap)
			udp->tap(udp, bytes.data, bytes.size);
		if (destination)
			transmit_datagram(source, udp->sockets[destination->v4.sin_addr.s_addr],
					  &bytes);
		else if (!random_get_bool(udp->random, udp->shared_loss_probability))
			for (size_t i = 0; i < udp->socket_count; i++)
				if (udp->sockets[i] != source && !udp->sockets[i]->is_unicast_only)
					transmit_datagram(source, udp->sockets[i], &bytes);
		slice_release(&bytes);
	}
}

static uint64_t get_random(struct network *network)
{
	return random_get_u64(get_socket(network)->udp->random);
}

static struct udp_address_text format_address(const union udp_address *address)
{
	struct udp_address_text result;

	snprintf(result.text, sizeof(result.text), "member %u", address->v4.sin_addr.s_addr);
	return result;
}

struct sim_udp_socket *sim_udp_create_socket(struct sim_udp *udp, const struct sim_udp_path *path,
					     struct sim_process *process)
{
	struct sim_udp_socket *socket = NEW(struct sim_udp_socket);

	socket->network = (struct network){ .send = send_datagrams,
					    .get_random = get_random,
					    .format_address = format_address,
					    .receive_buffer_bytes = DEFAULT_RECEIVE_BUFFER_BYTES };
	socket->udp = udp;
	socket->path = path;
	socket->process = process;
	socket->address.v4.sin_addr.s_addr = (uint32_t)udp->socket_count;
	task_init(&socket->task, process ? &process->scheduler : udp->scheduler, deliver_datagrams);
	TAILQ_INIT(&socket->receive_queue);
	udp->sockets = memory_reallocate(udp->sockets, udp->socket_count + 1,
					 sizeof(struct sim_udp_socket *));
	return udp->sockets[udp->socket_count++] = socket;
}

void sim_udp_clear(struct sim_udp *udp)
{
	for (size_t i = 0; i < udp->socket_count; i++) {
		struct sim_udp_socket *socket = udp->sockets[i];
		struct sim_datagram *datagram, *next;

		TAILQ_FOREACH_SAFE (datagram, &socket->receive_queue, entry, next)
			remove_datagram(socket, datagram);
		task_cancel(&socket->task);
		free(socket);
	}
	free(udp->sockets);
}
