/*
 * A driver in place of libFuzzer, for any compiler: runs the target once on each file of a corpus.
 */
#include <err.h>
#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "base/text.h"
#include "support/fuzz.h"

static void replay_file(const char *path)
{
	FILE *file = fopen(path, "rb");
	struct stat status;

	if (!file || fstat(fileno(file), &status) != 0)
		err(EXIT_FAILURE, "%s", path);
	/* Exactly the size of the input, so that a sanitizer detects a read past its end. */
	uint8_t *data = memory_allocate_zeroed((size_t)status.st_size, 1);

	LLVMFuzzerTestOneInput(data, fread(data, 1, (size_t)status.st_size, file));
	free(data);
	fclose(file);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: %s CORPUS_DIRECTORY", argv[0]);
	char *pattern = text_format("%s/*", argv[1]);
	glob_t matches;

	if (glob(pattern, 0, nullptr, &matches) != 0)
		errx(EXIT_FAILURE, "corpus directory %s is empty or missing", argv[1]);
	for (size_t i = 0; i < matches.gl_pathc; i++)
		replay_file(matches.gl_pathv[i]);
	printf("1..1\nok 1 - the %zu inputs in %s\n", matches.gl_pathc, argv[1]);
	globfree(&matches);
	free(pattern);
	return EXIT_SUCCESS;
}
