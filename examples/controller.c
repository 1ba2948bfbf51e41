/* Classifies one raw 8-bit frame from standard input.
 *
 *   cc controller.c $(rtdefect doctor --cflags --libs) -o controller
 *   ./controller /path/to/.venv neu-fast 200 200 < frame.raw
 */
#include <rtdefect.h>
#include <stdio.h>
#include <stdlib.h>

static void check(rtdefect_status status) {
  if (status == RTDEFECT_OK) return;
  fprintf(stderr, "error %d: %s\n", status, rtdefect_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  const int width = atoi(argv[3]), height = atoi(argv[4]);
  unsigned char* pixels = calloc(height, width);
  if (!pixels || fread(pixels, width, height, stdin) != (size_t)height) return 2;

  rtdefect_engine* engine;
  check(rtdefect_start(argv[1]));
  check(rtdefect_open(argv[2], /*threads=*/1, /*gpu=*/0, &engine));

  const rtdefect_frame frame = {pixels, width, height, /*stride_bytes=*/width, /*bit_depth=*/8};
  rtdefect_verdict verdict;
  char label[64];
  check(rtdefect_predict(engine, &frame, 1, &verdict));
  check(rtdefect_label(engine, verdict.code, label, sizeof label));
  printf("%d %s %.3f%s\n", verdict.code, label, verdict.score, verdict.unknown ? " unknown" : "");

  check(rtdefect_close(engine));
  free(pixels);
  return 0;
}
