#!/bin/sh
# A job has one node here, so every list of nodes is a single name.
case "${1:-} ${2:-}" in
    "show hostname" | "show hostnames" | "show hostlist")
        echo "${3:-$SLURM_JOB_NODELIST}"
        ;;
    "show job" | "show jobid")
        echo "JobId=$SLURM_JOB_ID JobName=$SLURM_JOB_NAME"
        echo "   JobState=RUNNING Restarts=$SLURM_RESTART_COUNT"
        echo "   NodeList=$SLURM_JOB_NODELIST"
        echo "   NumNodes=1 NumCPUs=$SLURM_CPUS_ON_NODE NumTasks=$SLURM_TASKS_PER_NODE"
        echo "   WorkDir=$SLURM_SUBMIT_DIR"
        ;;
    "requeue "*)
        echo "[gputide: 'scontrol requeue' does nothing here; a task that is booked with --resumable goes on by itself]" >&2
        ;;
    *)
        echo "[gputide: scontrol answers only 'show hostnames' and 'show job' here]" >&2
        exit 1
        ;;
esac
