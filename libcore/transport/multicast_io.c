#include "transport/multicast_io.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "net/interface_monitor.h"
#include "net/udp_coalesce.h"
#include "net/udp_send_queue.h"
#include "os/descriptor.h"
#include "transport/pcap_writer.h"

constexpr size_t MAX_READ_BYTES_PER_RUN = 512 * KIB; /* so that other tasks are not starved */

/* Changes to an interface come in bursts, and an address is announced before its routes exist. */
constexpr uint64_t INTERFACE_CHECK_DELAY_NS = 50 * MILLISECOND;

struct multicast_socket {
	int fd;
	union udp_address address;
	struct watch watch;
};

struct multicast_io {
	struct task task;
	struct network network;
	struct transport_context *context;
	struct group_address group_address;
	struct multicast_socket unicast, multicast;
	struct udp_input *input;
	struct udp_send_queue *send_queue;
	struct udp_coalesce coalesce; /* of `multicast` */
	uint64_t next_read_ns;        /* of `multicast`; 0 while it is watched for readiness */
	bool should_join;

	struct task monitor_task;
	struct watch monitor_watch;
	int monitor_fd;
	uint64_t interface_check_ns; /* or NEVER */
	bool is_attached;            /* the sockets use the interface of `group_address` */
	char *outage; /* the logged reason why the interface is unusable, or nullptr */
};

static void trace_batch(const struct multicast_io *io, struct udp_batch batch,
			const union udp_address *destination)
{
	struct pcap_writer *pcap = io->context->pcap_writer;

	for (size_t offset = 0; pcap && offset < batch.size; offset += batch.stride)
		pcap_writer_write_datagram(pcap, batch.source, destination, batch.data + offset,
					   MIN(batch.stride, batch.size - offset));
}

static void send_datagrams(struct network *network, const union udp_address *destination,
			   const uint8_t *data, size_t size, size_t stride)
{
	struct multicast_io *io = CONTAINER_OF(network, struct multicast_io, network);

	/* Without its interface, the socket could send to the network of the default route. */
	if (!io->is_attached)
		return;
	if (!destination)
		destination = &io->group_address.address;
	trace_batch(io, (struct udp_batch){ &io->unicast.address, data, size, stride },
		    destination);
	udp_send_queue_submit(io->send_queue, destination, data, size, stride);
	network->is_full |= udp_send_queue_is_full(io->send_queue);
}

static uint64_t generate_random(struct network *)
{
	uint64_t number;

	arc4random_buf(&number, sizeof(number));
	return number;
}

static size_t deliver_batch(struct multicast_io *io, struct udp_batch batch)
{
	size_t count = 0, offset = 0;

	do {
		size_t size = MIN(batch.stride, batch.size - offset);

		group_receive_datagram(io->network.group, batch.source, batch.data + offset, size);
		offset += size;
		count++;
	} while (offset < batch.size);
	return count;
}

/* Returns the number of datagrams read. `*has_more` tells whether any may remain. */
static size_t read_socket(struct multicast_io *io, const struct multicast_socket *socket,
			  bool *has_more)
{
	size_t count = 0, size = 0;

	do {
		size_t batch_count = udp_input_receive(io->input, socket->fd, has_more);

		for (size_t i = 0; i < batch_count; i++) {
			struct udp_batch batch = udp_input_get_batch(io->input, i);

			trace_batch(io, batch, &socket->address);
			count += deliver_batch(io, batch);
			size += MAX(batch.size, DEFAULT_DATAGRAM_SIZE);
		}
	} while (*has_more && size < MAX_READ_BYTES_PER_RUN);
	return count;
}

static void read_multicast_socket(struct multicast_io *io)
{
	struct task *task = &io->task;
	bool is_coalescing = io->next_read_ns > 0;
	bool has_more;

	if (is_coalescing ? !task_poll_deadline(task, io->next_read_ns)
			  : !watch_consume_event(&io->multicast.watch, READABLE))
		return;
	size_t count = read_socket(io, &io->multicast, &has_more);
	uint64_t delay_ns = udp_coalesce_update_delay(&io->coalesce, count, task_get_time(task));

	io->next_read_ns = 0;
	if (delay_ns > 0) {
		io->next_read_ns =
			has_more ? task_get_time(task) : clock_read_ns(CLOCK_MONOTONIC) + delay_ns;
		task_wake_at(task, io->next_read_ns);
	}
	watch_set_events(&io->multicast.watch, io->next_read_ns ? 0 : READABLE);
}

static void multicast_io_run_task(struct task *task)
{
	struct multicast_io *io = CONTAINER_OF(task, struct multicast_io, task);
	bool has_more;

	if (io->network.is_full && !udp_send_queue_is_full(io->send_queue)) {
		io->network.is_full = false;
		group_resume_sending(io->network.group);
	}
	if (watch_consume_event(&io->unicast.watch, READABLE))
		read_socket(io, &io->unicast, &has_more);
	if (io->multicast.fd >= 0)
		read_multicast_socket(io);
}

static bool init_socket(struct multicast_io *io, struct multicast_socket *socket, int fd)
{
	socket->fd = fd;
	if (fd < 0)
		return false;
	getsockname(fd, &socket->address.any, &(socklen_t){ sizeof(socket->address) });
	watch_init(&socket->watch, &io->task, fd);
	watch_set_events(&socket->watch, READABLE);
	return true;
}

static void close_socket(struct multicast_socket *socket)
{
	if (socket->fd < 0)
		return;
	watch_set_events(&socket->watch, 0);
	close(socket->fd);
	socket->fd = -1;
}

static struct error *create_join_error(const struct group_address *group)
{
	return error_create_from_errno(errno, "cannot join the group on %s", group->interface);
}

/* The unicast socket is never replaced, so that peers can go on using its port. */
static struct error *attach_interface(struct multicast_io *io)
{
	const struct group_address *group = &io->group_address;

	if (!group_address_set_output_interface(group, io->unicast.fd) ||
	    (io->should_join && !init_socket(io, &io->multicast, udp_socket_open_multicast(group))))
		return create_join_error(group);
	io->is_attached = true;
	io->next_read_ns = 0;
	log_event(io->context->engine->log, "%s %s on %s",
		  io->should_join ? "listening to" : "sending to",
		  udp_address_format(&group->address).text, group->interface);
	return nullptr;
}

static struct error *reattach_interface(struct multicast_io *io)
{
	struct error *error = group_address_refresh(&io->group_address);

	return error ? error : attach_interface(io);
}

/* Takes over `outage`, which is nullptr if the interface is usable. Only a change is logged. */
static void update_outage(struct multicast_io *io, char *outage)
{
	struct log *log = io->context->engine->log;
	struct udp_address_text label = udp_address_format(&io->group_address.address);

	if (outage && (!io->outage || strcmp(outage, io->outage) != 0))
		log_notice(log, "%s: waiting for the network: %s", label.text, outage);
	else if (!outage && io->outage)
		log_notice(log, "%s: interface %s is ready", label.text,
			   io->group_address.interface);
	free(io->outage);
	io->outage = outage;
	group_get_port(io->network.group)->is_offline = outage != nullptr;
}

static void check_interface(struct multicast_io *io)
{
	const struct group_address *group = &io->group_address;
	struct error *error = io->is_attached ? nullptr : reattach_interface(io);
	const char *cause = group->interface[0] ? interface_diagnose(group->interface,
								     group->address.any.sa_family)
						: nullptr;

	if (cause)
		update_outage(io, text_format("interface %s %s", group->interface, cause));
	else
		update_outage(io, error ? text_copy(error->message) : nullptr);
	free(error);
}

/* The kernel keeps a membership while its interface is down, but not once it is removed. */
static void monitor_interface(struct task *task)
{
	struct multicast_io *io = CONTAINER_OF(task, struct multicast_io, monitor_task);
	const struct group_address *group = &io->group_address;

	if (watch_consume_event(&io->monitor_watch, READABLE)) {
		if (interface_monitor_read_removal(io->monitor_fd, group->interface_index) ||
		    if_nametoindex(group->interface) != group->interface_index) {
			close_socket(&io->multicast);
			io->is_attached = false;
		}
		io->interface_check_ns =
			MIN(io->interface_check_ns, task_get_time(task) + INTERFACE_CHECK_DELAY_NS);
	}
	if (!task_poll_deadline(task, io->interface_check_ns))
		return;
	io->interface_check_ns = NEVER;
	check_interface(io);
}

static struct error *open_sockets(struct multicast_io *io, uint8_t ttl)
{
	const struct group_address *group = &io->group_address;

	io->monitor_fd = interface_monitor_open(group->interface_index == 0);
	if (io->monitor_fd < 0)
		return error_create_from_errno(errno, "cannot monitor the network interfaces");
	watch_init(&io->monitor_watch, &io->monitor_task, io->monitor_fd);
	watch_set_events(&io->monitor_watch, READABLE);
	if (!init_socket(io, &io->unicast, udp_socket_open_unicast(group, ttl)))
		return create_join_error(group);
	return group->interface_index ? attach_interface(io) : nullptr;
}

static void close_io(struct network *network)
{
	struct multicast_io *io = CONTAINER_OF(network, struct multicast_io, network);

	udp_send_queue_destroy(io->send_queue);
	close_socket(&io->unicast);
	close_socket(&io->multicast);
	watch_set_events(&io->monitor_watch, 0);
	descriptor_close_fd(io->monitor_fd);
	task_cancel(&io->monitor_task);
	free(io->outage);
	free(io->input);
	task_cancel(&io->task);
	free(io);
}

struct network *multicast_io_open(struct transport_context *context,
				  const struct multicast_io_config *config, bool should_join)
{
	struct multicast_io *io = NEW(struct multicast_io);
	struct engine_context *engine = context->engine;
	const struct group_address *group = &config->group_address;

	*io = (struct multicast_io){
		.network = { .send = send_datagrams,
			     .get_random = generate_random,
			     .format_address = udp_address_format,
			     .close = close_io },
		.context = context,
		.group_address = *group,
		.unicast.fd = -1,
		.multicast.fd = -1,
		.should_join = should_join,
	};
	task_init(&io->task, engine->scheduler, multicast_io_run_task);
	task_init(&io->monitor_task, engine->scheduler, monitor_interface);
	struct error *error = open_sockets(io, config->ttl);

	if (error) {
		transfer_table_report_error(&engine->transfers, "%s: %s",
					    udp_address_format(&group->address).text,
					    error->message);
		free(error);
		close_io(&io->network);
		return nullptr;
	}
	io->network.receive_buffer_bytes = io->coalesce.buffer_bytes =
		udp_socket_get_buffer_size(io->unicast.fd);
	io->input = udp_input_create();
	io->send_queue = udp_send_queue_create(io->unicast.fd, &io->task, engine->log);
	task_wake(&io->monitor_task);
	return &io->network;
}
