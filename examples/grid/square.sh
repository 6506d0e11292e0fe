#!/bin/sh
echo $(($1 * $1)) >square.txt
echo "$1 squared is $(cat square.txt)"
