/*
 * Emulates network latency on kernels without netem.
 *
 *   delayline DEVICE DEVICE TIME [tap]
 *
 * Creates two tun devices, and forwards each packet from one to the other after TIME. With `tap`,
 * they are Ethernet devices, which can join a bridge. Their MTU may be raised to 9000.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"

constexpr size_t MAX_PACKET_SIZE = 9000 + ETH_HLEN;
constexpr size_t QUEUE_CAPACITY = 1 << 15;

struct delayed_packet {
	uint64_t deadline_ns;
	size_t size;
	unsigned char *bytes;
};

struct delay_queue {
	int input_fd, output_fd;
	uint64_t enqueued_count, dequeued_count;
	struct delayed_packet packets[QUEUE_CAPACITY];
};

static uint64_t get_time_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static int create_device(const char *name, bool is_tap)
{
	struct ifreq request = { .ifr_flags = (is_tap ? IFF_TAP : IFF_TUN) | IFF_NO_PI };
	int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);

	strlcpy(request.ifr_name, name, sizeof request.ifr_name);
	if (fd < 0 || ioctl(fd, TUNSETIFF, &request) < 0)
		err(1, "%s", name);
	return fd;
}

static bool has_free_slot(const struct delay_queue *queue)
{
	return queue->enqueued_count - queue->dequeued_count < QUEUE_CAPACITY;
}

static void enqueue_packets(struct delay_queue *queue, uint64_t delay_ns)
{
	while (has_free_slot(queue)) {
		struct delayed_packet *packet =
			&queue->packets[queue->enqueued_count % QUEUE_CAPACITY];
		unsigned char buffer[MAX_PACKET_SIZE];
		ssize_t size = read(queue->input_fd, buffer, sizeof buffer);

		if (size < 0 && errno == EAGAIN)
			return;
		if (size < 0)
			err(1, "read");
		packet->size = (size_t)size;
		packet->bytes =
			memcpy(memory_reallocate(nullptr, packet->size, 1), buffer, packet->size);
		packet->deadline_ns = get_time_ns() + delay_ns;
		queue->enqueued_count++;
	}
}

/* Returns the time until the next packet's deadline, or one second if `queue` is empty. */
static uint64_t send_due_packets(struct delay_queue *queue)
{
	for (; queue->dequeued_count < queue->enqueued_count; queue->dequeued_count++) {
		const struct delayed_packet *packet =
			&queue->packets[queue->dequeued_count % QUEUE_CAPACITY];
		uint64_t time_ns = get_time_ns();

		if (packet->deadline_ns > time_ns)
			return packet->deadline_ns - time_ns;
		/* EIO: the device is not up yet. */
		if (write(queue->output_fd, packet->bytes, packet->size) < 0 && errno != EIO)
			err(1, "write");
		free(packet->bytes);
	}
	return SECOND;
}

int main(int argc, char **argv)
{
	static struct delay_queue queues[2];
	bool is_tap = argc == 5 && strcmp(argv[4], "tap") == 0;
	uint64_t delay_ns;

	if ((argc != 4 && !is_tap) || !units_parse_duration(argv[3], &delay_ns))
		errx(2, "usage: delayline DEVICE DEVICE TIME [tap]");
	queues[0].input_fd = queues[1].output_fd = create_device(argv[1], is_tap);
	queues[1].input_fd = queues[0].output_fd = create_device(argv[2], is_tap);
	for (;;) {
		struct pollfd poll_fds[2];
		uint64_t wait_ns = SECOND - 1;

		for (int i = 0; i < 2; i++) {
			enqueue_packets(&queues[i], delay_ns);
			uint64_t next_ns = send_due_packets(&queues[i]);

			if (next_ns < wait_ns)
				wait_ns = next_ns;
			poll_fds[i].fd = queues[i].input_fd;
			poll_fds[i].events = has_free_slot(&queues[i]) ? POLLIN : 0;
		}
		ppoll(poll_fds, 2, &(struct timespec){ .tv_nsec = (long)wait_ns }, nullptr);
	}
}
