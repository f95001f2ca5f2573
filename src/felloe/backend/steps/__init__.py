"""The steps that felloe adds before and after scikit-build-core's build."""
