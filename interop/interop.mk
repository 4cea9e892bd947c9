# `make interop` tests against real servers and real clients. It needs micromamba, Java 17, Maven
# and Python 3.11 or older. The tests start what is installed here, on loopback, and stop it again.
INTEROP_CACHE := $(CURDIR)/.cache/interop
INTEROP_FLAGS ?=

.PHONY: interop interop-install
interop: interop-install
	go test -tags interop -count=1 -timeout 60m $(INTEROP_FLAGS) ./interop/...

interop-install: $(addprefix $(INTEROP_CACHE)/,s3/installed hdfs/installed mrjob/installed spark/installed programs.jar)

$(INTEROP_CACHE)/s3/installed: interop/interop.mk
	rm -rf $(@D)
	micromamba create -q -y -p $(@D) --override-channels -c conda-forge seaweedfs=4.18 minio-server=2025.01.20.14.49.07
	touch $@

$(INTEROP_CACHE)/hdfs/installed: interop/hdfs/pom.xml
	rm -rf $(@D)
	mvn -q -B -f $< org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies -DoutputDirectory=$(@D)
	touch $@

$(INTEROP_CACHE)/mrjob/installed: interop/interop.mk
	rm -rf $(@D)
	python3 -m venv $(@D)
	$(@D)/bin/pip install -q mrjob==0.7.4 PyYAML==6.0.2
	touch $@

$(INTEROP_CACHE)/hadoop/installed: interop/yarn/pom.xml
	rm -rf $(@D)
	mvn -q -B -f $< org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies -DoutputDirectory=$(@D)
	touch $@

$(INTEROP_CACHE)/spark/installed: interop/yarn/requirements.txt
	rm -rf $(@D)
	python3 -m venv $(@D)
	$(@D)/bin/pip install -q -r $<
	touch $@

$(INTEROP_CACHE)/programs.jar: $(wildcard interop/yarn/*.java) $(INTEROP_CACHE)/hadoop/installed
	rm -rf $@.d
	javac -proc:none -cp '$(INTEROP_CACHE)/hadoop/*' -d $@.d $(filter %.java,$^)
	jar -c -f $@ -C $@.d .
	rm -rf $@.d
