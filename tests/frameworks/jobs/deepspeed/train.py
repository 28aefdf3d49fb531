"""A plain DeepSpeed script, which saves and loads as DeepSpeed's tutorial does."""

import argparse

import deepspeed
import tiny
import torch


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--local_rank", type=int)
    parser.add_argument("--save_dir", required=True)
    parser.add_argument("--load_dir")
    parser.add_argument("--ckpt_id")
    args = parser.parse_args()
    torch.manual_seed(0)
    model = tiny.Model()
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 10**6, "allgather_bucket_size": 10**6},
    }
    deepspeed.init_distributed("gloo")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    if args.load_dir:
        engine.load_checkpoint(args.load_dir, args.ckpt_id)
    batches = tiny.rows(160).reshape(20, 2, 4, -1)[:, engine.global_rank]
    for batch in batches[engine.global_steps :]:
        loss = engine(batch)
        engine.backward(loss)
        engine.step()
        if engine.global_rank == 0:
            print(f"step {engine.global_steps}/20 loss {loss.item():.4f}", flush=True)
        if engine.global_steps % 10 == 0:
            engine.save_checkpoint(args.save_dir)
    if engine.global_rank == 0:
        tiny.write_truth(engine.global_steps, loss.item())


if __name__ == "__main__":
    main()
