// A fixture with an empty checkpoint and a file to save it to.
#pragma once

#include <initializer_list>
#include <string>

#include "tapeflow/io/io.hpp"
#include "tapeflow/train/checkpoint.hpp"
#include "test/support/expect.hpp"
#include "test/support/scratch_folder.hpp"

struct WithCheckpoint {
  /// Saves the checkpoint, and gives the file's tensors.
  tf::io::NamedTensors saved() const {
    checkpoint.save(path);
    return tf::io::load_safetensors(path);
  }
  /// Both `save` and `restore` must throw an error with these words.
  void expect_refusal(std::initializer_list<const char*> mentions) const {
    expect_error([&] { checkpoint.save(path); }, mentions);
    expect_error([&] { checkpoint.restore(path); }, mentions);
  }

  ScratchFolder folder;
  std::string path = folder.path("run");
  tf::Checkpoint checkpoint;
};
