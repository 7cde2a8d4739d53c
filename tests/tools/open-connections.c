/*
 * open-connections SOCKET COUNT: opens COUNT connections to SOCKET, writes stdin to each, prints
 * "done", and keeps them open until it is killed.
 */
#include <err.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "net/address.h"

constexpr size_t MAX_INPUT_SIZE = 2 * MIB;

int main(int argc, char **argv)
{
	static char input[MAX_INPUT_SIZE];
	struct address address;
	struct address_list list;
	struct rlimit fd_limit;
	uint64_t count;

	if (argc != 3 || address_parse(argv[1], &address) || address_resolve(&address, &list) ||
	    !units_parse_count(argv[2], &count))
		errx(2, "usage: open-connections SOCKET COUNT");
	size_t size = fread(input, 1, sizeof(input), stdin);

	getrlimit(RLIMIT_NOFILE, &fd_limit);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ fd_limit.rlim_max, fd_limit.rlim_max });
	while (count-- > 0) {
		int fd = socket(list.items->storage.ss_family, SOCK_STREAM, 0);

		if (fd < 0 ||
		    connect(fd, (struct sockaddr *)&list.items->storage, list.items->size) < 0)
			err(EXIT_FAILURE, "%s", argv[1]);
		send(fd, input, size, MSG_NOSIGNAL); /* the server may close early */
	}
	dprintf(STDOUT_FILENO, "done\n");
	pause();
}
