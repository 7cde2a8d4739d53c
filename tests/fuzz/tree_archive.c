/* Fuzzes the extraction of a directory: it stays inside its tree, and grants no privilege. */
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "os/atomic_directory.h"
#include "os/descriptor.h"
#include "support/fuzz.h"

constexpr size_t TAR_BLOCK_SIZE = 512;
constexpr size_t CHECKSUM_OFFSET = 148;
constexpr size_t CHECKSUM_SIZE = 8;
constexpr size_t MAGIC_OFFSET = 257;
constexpr int MAX_WALK_FDS = 16;

/* Without this, nearly every mutation of a header would be rejected before the checks. */
static void repair_checksum(char block[TAR_BLOCK_SIZE])
{
	unsigned sum = 0;

	if (memcmp(block + MAGIC_OFFSET, "ustar", strlen("ustar")) != 0)
		return;
	memset(block + CHECKSUM_OFFSET, ' ', CHECKSUM_SIZE);
	for (size_t i = 0; i < TAR_BLOCK_SIZE; i++)
		sum += (uint8_t)block[i];
	snprintf(block + CHECKSUM_OFFSET, CHECKSUM_SIZE, "%06o", sum & 0777777);
}

static int open_archive(const uint8_t *data, size_t size)
{
	int fd = memfd_create("archive", MFD_CLOEXEC);

	for (size_t offset = 0; offset < size; offset += TAR_BLOCK_SIZE) {
		char block[TAR_BLOCK_SIZE] = {};
		size_t block_size = MIN(size - offset, TAR_BLOCK_SIZE);

		memcpy(block, data + offset, block_size);
		repair_checksum(block);
		int error = descriptor_write_bytes(fd, block, block_size);

		assert(error == 0);
	}
	lseek(fd, 0, SEEK_SET);
	return fd;
}

static int check_entry(const char *, const struct stat *status, int type, struct FTW *)
{
	if (type == FTW_NS)
		return 0;
	assert(!S_ISCHR(status->st_mode) && !S_ISBLK(status->st_mode));
	assert(S_ISDIR(status->st_mode) || !(status->st_mode & (S_ISUID | S_ISGID)));
	assert(status->st_uid == geteuid());
	return 0;
}

static size_t count_entries(int directory_fd)
{
	DIR *stream = file_system_open_listing(directory_fd);
	size_t count = 0;

	while (file_system_read_listing(stream))
		count++;
	closedir(stream);
	return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char parent[] = "/dev/shm/vpipe-fuzz-XXXXXX";
	int parent_fd = file_system_open_directory(memory_check_allocation(mkdtemp(parent)));
	/* The corpus has links to this file. */
	int secret_fd = openat(parent_fd, "secret", O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR);
	int archive_fd = open_archive(data, size);
	struct atomic_directory *tree = atomic_directory_create(&(struct atomic_directory_config){
		.directory = parent, .name = "tree", .path = "tree", .trust = PATH_FROM_PEER });
	struct error *error = atomic_directory_open(tree);
	struct stat status;

	assert(secret_fd >= 0);
	if (!error)
		error = atomic_directory_extract(tree, &(struct seek){}, archive_fd);
	if (!error)
		error = atomic_directory_commit(tree);
	struct error *close_error = atomic_directory_close(tree, PARTIAL_TREE_REMOVE);

	assert(!close_error);
	assert(count_entries(parent_fd) == (error ? 1 : 2));
	assert(fstat(secret_fd, &status) == 0 && status.st_size == 0 && status.st_nlink == 1 &&
	       status.st_mode == (S_IFREG | S_IRUSR));
	nftw(parent, check_entry, MAX_WALK_FDS, FTW_PHYS);
	int removal_error = file_system_remove_tree(AT_FDCWD, parent);

	assert(removal_error == 0);
	free(error);
	close(archive_fd);
	close(secret_fd);
	close(parent_fd);
	return 0;
}
