"""The experimental reader of CryoSPARC projects."""
