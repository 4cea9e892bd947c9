#!/bin/sh
sed "s/^/$1/"
