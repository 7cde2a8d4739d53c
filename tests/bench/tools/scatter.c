/*
 * scatter COUNT: copies stdin to COUNT descriptors, from 10 up. It is tee(1) with large buffers,
 * for sockets, which tee cannot open. It gives the lower bound on the cost of a fan-out over TCP.
 */
#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

constexpr int FIRST_OUTPUT_FD = 10;
constexpr int BUFFER_SIZE = 256 << 10;

int main(int argc, char **argv)
{
	static char block[BUFFER_SIZE];
	long count = argc == 2 ? strtol(argv[1], nullptr, 10) : 0;
	ssize_t size;

	if (count <= 0)
		errx(2, "usage: scatter COUNT");
	fcntl(STDIN_FILENO, F_SETPIPE_SZ, BUFFER_SIZE);
	while ((size = read(STDIN_FILENO, block, sizeof(block))) > 0)
		for (int i = 0; i < count; i++)
			if (write(FIRST_OUTPUT_FD + i, block, (size_t)size) != size)
				err(1, "descriptor %d", FIRST_OUTPUT_FD + i);
	return size < 0;
}
