#!/bin/sh
echo "$GLITE_WMS_JOBID ran on $(hostname)"
